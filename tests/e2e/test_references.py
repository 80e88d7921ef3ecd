"""docs/api.md and docs/cli.md name everything that the program has."""

import re

from harness import REPO

API = (REPO / "docs/api.md").read_text()
CLI = (REPO / "docs/cli.md").read_text()
# The conventions and the part on raw data describe these once for all methods.
SHARED_PARAMS = {"pathBase64", "attach"}


def source(path):
    return (REPO / path).read_text()


def code_words(text):
    return set(re.findall(r"[\w-]+", " ".join(re.findall(r"`([^`]*)`", text))))


def rows(text, name):
    return re.findall(rf"^\| `{re.escape(name)}[` ].*", text, re.MULTILINE)


def test_every_method_has_a_row_with_its_params():
    table = source("broker/methods.c").split("} methods[] = {")[1].split("\n};")[0]
    table = table.replace("PATH_PARAMS", '"path pathBase64 "')
    methods = re.findall(r'\{ "(\w+)",\s*\w+,\s*(?:NULL|"\w+"),([^}]*)\}', table)
    assert len(methods) == table.count("{") > 20
    for name, params in methods:
        assert rows(API, name), name
        documented = code_words(" ".join(row.split("|")[2] for row in rows(API, name)))
        assert set(re.findall(r"\w+", params)) - SHARED_PARAMS <= documented, name
    assert code_words(API) >= SHARED_PARAMS


def test_every_param_of_hello_is_described():
    known = re.search(r'known =\s*"([^"]+)"', source("broker/daemon/hello.c"))[1].split()
    assert set(known) <= code_words(API.split("## Connecting")[1].split("\n## ")[0])


def test_every_error_kind_is_described():
    kinds = re.findall(r'\[ERR_\w+\] = \{ "(\w+)"', source("base/err.c"))
    assert kinds and set(kinds) <= code_words(API.split("\n## Errors")[1])


def test_every_command_and_option_is_described():
    words = code_words(re.sub(r"```.*?```", "", CLI, flags=re.DOTALL))
    files = [*REPO.glob("broker/cli/cmd_*.c"), REPO / "broker/cli/command.c"]
    assert len(files) > 20
    for file in files:
        text = file.read_text()
        for command in re.findall(r'^\t\.name = "([\w-]+)"', text, re.MULTILINE):
            assert rows(CLI, command), command
        for table in re.findall(r"struct option_spec \w+\[\] = \{(.*?)\n\};", text, re.DOTALL):
            options = {f"--{name}" for name in re.findall(r'\.name = "([\w-]+)"', table)}
            assert options <= words, file.name
