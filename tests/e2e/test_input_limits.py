"""The limits of docs/limits.md: the largest input works, and the next is refused, naming the limit.

Rows marked `costly` run only with SANDBOX_LIMITS=all.
"""

import json
import os
import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass

import pytest

from harness import ApiError

KIB, MIB = 1 << 10, 1 << 20
COMMIT = "git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m one"


@dataclass
class Limit:
    name: str
    most: int
    words: str
    attempt: Callable
    costly: bool = False


def call(method, params):
    return lambda broker, api, n: api.call(method, **params(n))


def refusal(message, data):
    return ApiError({"code": 0, "message": message, "data": data})


def cli(broker, *args, **options):
    result = broker.run("--json", *args, status=None, **options)
    if result.returncode:
        error = json.loads(result.stdout)["error"]
        raise refusal(error["message"], error)


def patch(operations):
    return "*** Begin Patch\n" + "".join(operations) + "*** End Patch\n"


def numbered(n):
    return [f"<{i}>" for i in range(n)]


def command_of(n):
    return {"command": ":".ljust(n)}


def arguments_of(n):
    """The limit counts the request's own fields too, so this steps by a KiB."""
    return {"argv": ["true", *["x" * (KIB - 5)] * n]}


def values_in_a_request(broker, api, n):
    """A request that is not parsed has no id. The commas in a string do not count."""
    names = ['\\",' * 9, *[""] * (n - 9)]
    call = api.start("recreate", all=True, dryRun=True, names=names)
    api.call("tools")
    if any(answer["id"] is None for answer in api.answers):
        raise ApiError(api.answer(None)["error"])
    call.result()


def edits(broker, api, n):
    broker.put({"f": "\n".join(numbered(n))})
    api.call("edit", path="f", edits=[{"oldText": old, "newText": "x"} for old in numbered(n)])


def edit_file_of(broker, api, n):
    broker.put({"f": b"a\n".ljust(n, b"x")})
    api.call("edit", path="f", oldText="a", newText="b")


def patch_file_of(broker, api, lines):
    broker.put({"f": b"a".ljust(lines + 1, b"\n")})
    api.call("apply_patch", input=patch(["*** Update File: f\n-a\n+b\n"]))


def patch_from_stdin(broker, api, n):
    padding = n - len(patch([f"*** Add File: f{n}\n+\n"]))
    cli(broker, "apply-patch", input=patch([f"*** Add File: f{n}\n+{'x' * padding}\n"]))


def input_to_a_run(broker, api, n):
    run = api.call("exec", command="cat > /dev/null", background=True)["sessionId"]
    api.call("process", action="write", sessionId=run, data="x" * n)


def links_in_a_path(broker, api, n):
    broker.put({f"{n}/0": ""})
    for i in range(n):
        (broker.workspace / f"{n}/{i + 1}").symlink_to(str(i))
    api.call("read", path=f"{n}/{n}")


def image_of(broker, api, n):
    broker.put({"i.png": b"\x89PNG\r\n\x1a\n".ljust(n, b"\0")})
    api.call("read", path="i.png")


def published_ports(broker, api, n):
    own = broker.api()
    for _ in range(n):
        own.call("ports", action="open", port=80, localPort=0)


def calls_at_once(broker, api, n):
    own = broker.api()
    after = own.call("log")["next"]
    for _ in range(n - 1):
        own.start("log", after=after, timeout=30000)
    try:
        own.call("tools")
    finally:
        own.close()


def flags(**lists):
    def attempt(broker, api, n):
        env = broker.environment({"SANDBOX_CONFIG": None})
        broker.api(env=env, **{name: make(n) for name, make in lists.items()}).call("explain")

    return attempt


def setting(change):
    def attempt(broker, api, n):
        broker.configure(**change(n))
        api.call("explain")

    return attempt


def config_text(text):
    def attempt(broker, api, n):
        broker.config_path.write_text(text(n))
        api.call("explain")

    return attempt


def includes(files):
    """files(n) gives what each file includes, by its number; the config is number 0."""

    def attempt(broker, api, n):
        for number, others in files(n).items():
            path = broker.dir / f"{number}.json5" if number else broker.config_path
            path.write_text(
                json.dumps({"$include": [f"{i}.json5" for i in others]} if others else {})
            )
            path.chmod(0o600)
        api.call("explain")

    return attempt


def included_text(broker, api, mib):
    part = broker.dir / "part.json5"
    part.write_text("{}".ljust(MIB))
    config_text(lambda n: json.dumps({"$include": [part.name] * n}))(broker, api, mib)


def substituted_text(broker, api, mib):
    broker.configure(isolation={"env": dict.fromkeys(variables(mib * 32), "${LONG}")})
    broker.api(env=broker.environment({"LONG": "x" * 32 * KIB})).call("explain")


def ignore_files(sizes):
    def attempt(broker, api, n):
        broker.put({f"{i}/.gitignore": b"#" * size for i, size in enumerate(sizes(n))})
        for skipped in api.call("exec", command="true")["sync"]["skipped"]:
            raise refusal(skipped["reason"], {"kind": "limit", "hint": skipped["path"]})

    return attempt


def ssh_config(files):
    def attempt(broker, api, n):
        (broker.home / ".ssh").mkdir(exist_ok=True)
        for name, text in files(n).items():
            (broker.home / ".ssh" / name).write_text(text)
        api.call("exec", command="true")

    return attempt


def known_hosts_of(broker, api, n):
    os.truncate(broker.dir / "known_hosts", n)
    api.call("exec", command="true")


def branches(broker, api, n):
    more = f"seq 2 {n} | sed 's|.*|update refs/heads/& HEAD|' | git update-ref --stdin"
    fetch_after(broker, api, f"{COMMIT} && {more}")


def committed_folders(broker, api, n):
    fetch_after(broker, api, f"mkdir -p {'d/' * n} && : > {'d/' * n}f && git add . && {COMMIT}")


def fetch_after(broker, api, script):
    if not (broker.workspace / ".git").exists():
        subprocess.run(["git", "init", "-q", broker.workspace], env=broker.env, check=True)
    assert api.call("exec", command=f"git init -q -b 1 . && {script}")["exitCode"] == 0
    for branch in api.call("fetch")["failed"]:
        raise refusal(branch["message"], {"kind": "limit", "hint": branch["hint"]})


def diff_of(broker, api, n):
    assert api.call("exec", command=f"yes {'x' * KIB} | head -n {n * KIB} > f")["exitCode"] == 0
    api.call("diff")


def forked_folders(broker, api, n):
    assert api.call("exec", command=f"mkdir -p {'d/' * n}")["exitCode"] == 0
    api.call("fork", to=f"s{n}")


def hosts(n):
    return [f"h{i}.test" for i in range(n)]


def variables(n):
    return {f"V{i}": "" for i in range(n)}


LOCAL = [
    Limit("values in a request", 500_000, "500000 values", values_in_a_request),
    Limit("command", 128 * KIB - 1, "limit is 131071", call("exec", command_of)),
    Limit(
        "variable",
        128 * KIB - 1,
        "limit is 131071",
        call("exec", lambda n: {"command": ":", "env": {"V": "x" * (n - 2)}}),
    ),
    Limit("arguments in KiB", 1023, "over 1 MiB", call("exec", arguments_of)),
    Limit(
        "variables",
        4095,
        "limit is 4096",
        call("exec", lambda n: {"command": ":", "env": variables(n)}),
    ),
    Limit(
        "stdin of a background run",
        16 * MIB,
        "16 MiB",
        call("exec", lambda n: {"command": "wc", "background": True, "stdin": "x" * n}),
        True,
    ),
    Limit("input to a run", MIB, "1 MiB", input_to_a_run),
    Limit(
        "timeout",
        10**9,
        "timeoutSeconds",
        call("exec", lambda n: {"command": ":", "timeoutSeconds": n}),
    ),
    Limit(
        "session key", KIB, "1024 bytes", call("explain", lambda n: {"session": "a:".ljust(n, "x")})
    ),
    Limit("sender", 256, "256", call("explain", lambda n: {"sender": "x" * n})),
    Limit("tool name", 256, "256", call("explain", lambda n: {"tool": "x" * n})),
    Limit("file name", 255, "256 bytes", call("write", lambda n: {"path": "x" * n, "content": ""})),
    Limit("links in a path", 40, "chain of over 40", links_in_a_path),
    Limit("ls", 1_000_000, "1000000", call("ls", lambda n: {"limit": n})),
    Limit("log", 100_000, "100000", call("log", lambda n: {"limit": n})),
    Limit("edits", 10_000, "10000 edits", edits, True),
    Limit("edited file", 64 * MIB, "67108864 bytes", edit_file_of, True),
    Limit("patched lines", 8_000_000, "8000000 lines", patch_file_of, True),
    Limit(
        "patch operations",
        5000,
        "5000 operations",
        call(
            "apply_patch",
            lambda n: {"input": patch(f"*** Add File: {n}/{i}\n+\n" for i in range(n))},
        ),
        True,
    ),
    Limit(
        "patch lines",
        2_000_000,
        "2000000 lines",
        call("apply_patch", lambda n: {"input": patch([f"*** Add File: {n}\n", "+\n" * (n - 3)])}),
        True,
    ),
    Limit("patch on stdin", 16 * MIB, "16 MiB", patch_from_stdin, True),
    Limit("image", 50 * MIB, "50 MiB", image_of, True),
    Limit("ports", 64, "64 ports", published_ports),
    Limit("calls at once", 1024, "1024 calls", calls_at_once, True),
    Limit("--allow-host", 4096, "4096 times", flags(allowHosts=hosts)),
    Limit(
        "--bind", 256, "256 times", flags(binds=lambda n: [f"/usr/share:/b{i}" for i in range(n)])
    ),
    Limit(
        "allowHosts",
        4096,
        "4096",
        setting(lambda n: {"isolation": {"network": "allowlist", "allowHosts": hosts(n)}}),
    ),
    Limit("isolation.env", 1024, "1024", setting(lambda n: {"isolation": {"env": variables(n)}})),
    Limit("config file", 2 * MIB, "2097152|2 MiB", config_text(lambda n: "{}".ljust(n))),
    Limit("config depth", 64, "64", config_text(lambda n: "{a:" * (n - 1) + "1" + "}" * (n - 1))),
    Limit(
        "config values",
        250_000,
        "250000 values",
        config_text(lambda n: "{a:[" + "1," * (n - 2) + "]}"),
    ),
    Limit("text from variables in MiB", 16, "16 MiB", substituted_text, True),
    Limit("included MiB", 16, "16 MiB", included_text),
    Limit(
        "tool names",
        1024,
        "1024",
        config_text(lambda n: json.dumps({"tools": {"deny": list(variables(n))}})),
    ),
    Limit(
        "include depth", 10, "10", includes(lambda n: {i: [i + 1] * (i < n) for i in range(n + 1)})
    ),
    Limit("includes", 1000, "1000", includes(lambda n: {0: [1] * n, 1: []})),
]
REMOTE = [
    Limit(
        "checkpoint message",
        1000,
        "1000 bytes",
        lambda broker, api, n: (api.call("ls"), api.call("checkpoint", message="x" * n)),
    ),
    Limit("diff in MiB", 23, "24 MiB", diff_of, True),
    Limit("forked folders", 255, "256 deep", forked_folders, True),
    Limit("branches", 1000, "1000 branches", branches, True),
    Limit("ssh config", 16 * MIB, "16 MiB", ssh_config(lambda n: {"config": "#" * n}), True),
    Limit(
        "ssh config files",
        4096,
        "4096 files",
        ssh_config(lambda n: {"config": "Include a\n" * (n - 1), "a": ""}),
    ),
    Limit(
        "ssh config depth",
        16,
        "16",
        ssh_config(lambda n: {str(i or "config"): f"Include {i + 1}\n" for i in range(n)}),
    ),
    Limit("folders in a commit", 512, "512 deep", committed_folders, True),
    Limit("known_hosts", 64 * MIB, "67108864|64 MiB", known_hosts_of, True),
]
MIRROR = [
    Limit("ignore file", 4 * MIB, "4 MiB", ignore_files(lambda n: [n])),
    Limit(
        "ignore files",
        8 * MIB,
        "8 MiB",
        ignore_files(lambda n: [4 * MIB, 4 * MIB - 1, n - 8 * MIB + 1]),
        True,
    ),
]

PLACES = [
    (LOCAL, {"backend": "local"}),
    (REMOTE, {"scope": "session"}),
    (MIRROR, {"workspaceMode": "mirror"}),
]
ROWS = [
    pytest.param(limit, settings, id=limit.name)
    for limits, settings in PLACES
    for limit in limits
    if not limit.costly or os.environ.get("SANDBOX_LIMITS") == "all"
]


@pytest.mark.parametrize(("limit", "settings"), ROWS)
def test_at_the_limit_and_past_it(make_broker, limit, settings):
    broker = make_broker(**settings)
    api = broker.api()
    limit.attempt(broker, api, limit.most)
    with pytest.raises(ApiError) as raised:
        limit.attempt(broker, api, limit.most + 1)
    error = raised.value
    assert error.kind in ("limit", "invalid", "config", "io") and error.hint
    assert re.search(limit.words, f"{error.message} {error.hint}"), error.hint
