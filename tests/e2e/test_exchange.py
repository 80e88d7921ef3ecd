"""`diff`, `pull` and `push` in remote mode, with the real git as the judge of a patch."""

import os
import random
import shutil
import subprocess

import pytest

from harness import wait_for
from harness.mirror import kill, noise, paths, tree

LINES = "".join(f"line {i}\n" for i in range(40))


def start(broker, files):
    broker.put(files)
    broker.adopt()
    broker.sh("true")
    return broker


def edit(broker, name, old, new):
    path = broker.workspace / name
    path.write_text(path.read_text().replace(old, new))


def without_folders(top):
    return {name: what for name, what in tree(top).items() if not is_folder(top, name)}


def is_folder(top, name):
    path = top / os.fsdecode(name)
    return path.is_dir() and not path.is_symlink()


def assert_patch_leads_there(broker, tmp_path):
    copy = tmp_path / "copy"
    shutil.copytree(broker.workspace, copy, symlinks=True)
    patch = broker.run("diff").stdout
    environment = {"PATH": os.environ["PATH"], "GIT_CEILING_DIRECTORIES": str(tmp_path)}
    subprocess.run(
        ["git", "apply", "--allow-empty"], input=patch, cwd=copy, env=environment, check=True
    )
    assert without_folders(copy) == without_folders(broker.remote_workspace())
    shutil.rmtree(copy)


def test_git_applies_every_kind_of_change(ssh_broker, tmp_path):
    names = [
        "text",
        "gone",
        "mode",
        "both",
        "becomes_folder",
        "becomes_link",
        "emptied",
        "folder/inner",
    ]
    (ssh_broker.workspace / "link").symlink_to("text")
    (ssh_broker.workspace / "becomes_file").symlink_to("text")
    files = dict.fromkeys(names, LINES) | {"empty": "", "blob": b"\0" + noise(70_000)}
    broker = start(ssh_broker, files | {"crlf": b"a\r\nb\r\n", "old_blob": b"\0x", "same": "x"})
    assert broker.run("diff").stdout == b""
    broker.sh(
        """set -e
        sed -i 's/line 7$/seven/' text; printf 'no newline' >>text; rm gone empty old_blob
        chmod +x mode both; echo more >>both; : >emptied; : >new_empty; touch same
        rm becomes_folder; mkdir becomes_folder; echo x >becomes_folder/x
        rm -r folder; echo x >folder; ln -sfn both link; ln -sf text becomes_link
        rm becomes_file; echo x >becomes_file; echo tail >>blob; printf '\\0\\1' >new_blob
        printf 'a\\r\\nc\\r\\n' >crlf; printf '\\377 latin\\n' >latin
        echo x >'a space'; echo x >"$(printf 'q"\\\\\\t\\n\\377é')"; : >'empty one'
        """
    )
    assert_patch_leads_there(broker, tmp_path)
    stat = broker.json("diff", "--stat")
    by_path = {file["path"]: file for file in stat["files"]}
    assert "patch" not in stat and "same" not in by_path
    assert (by_path["text"]["insertions"], by_path["text"]["deletions"]) == (2, 1)
    assert by_path["gone"]["status"] == "deleted" and by_path["blob"]["binary"]
    assert f"{len(by_path)} files changed" in broker.run("diff", "--stat").out


@pytest.mark.parametrize("seed", range(3))
def test_random_changes_arrive_alike_by_patch_and_by_pull(ssh_broker, tmp_path, seed):
    dice = random.Random(seed)
    names = [f"{folder}{leaf}" for folder in ("", "d/", "d/e/", "d.x/") for leaf in "abcd"[:3]]
    broker = start(ssh_broker, dict.fromkeys(dice.sample(names, 8), LINES))
    steps = ["echo {n} >>{p}", "rm -f {p}", "sed -i {n}d {p}", "chmod +x {p}", "printf '\\0' >{p}"]
    script = "mkdir -p d/e d.x\n" + "\n".join(
        dice.choice(steps).format(n=dice.randrange(1, 30), p=dice.choice(names)) for _ in range(20)
    )
    broker.sh(script + "\ntrue")
    assert_patch_leads_there(broker, tmp_path)
    broker.run("pull")
    assert tree(broker.workspace) == tree(broker.remote_workspace())


def test_diff_leaves_out_the_ignored_and_names_the_too_big(ssh_broker):
    broker = start(ssh_broker, {".gitignore": "build/\n"})
    broker.sh("mkdir build; echo x >build/out; truncate -s 33M big; echo x >small")
    result = broker.run("diff", status=1)
    assert "not in the diff: big (it is over the limit" in result.err
    assert "+++ b/small" in result.out and "build" not in result.out


def test_pull_takes_changes_and_can_be_undone(ssh_broker):
    broker = start(ssh_broker, {"a": "1", "b": "1", "mine": "1"})
    broker.sh("echo 2 >a; rm b; echo 2 >c")
    broker.put({"mine": "2"})
    before = tree(broker.workspace)
    plan = broker.json("pull", "--dry-run")["plan"]
    assert {step["path"]: step["action"] for step in plan} == {
        "a": "update",
        "b": "delete",
        "c": "create",
    }
    assert tree(broker.workspace) == before

    assert "Pulled 2, deleted 1." in broker.run("pull").out
    assert {path.name: path.read_text() for path in broker.workspace.iterdir()} == {
        "a": "2\n",
        "c": "2\n",
        "mine": "2",
    }
    assert broker.sh("cat mine") == "1"
    assert "Pulled 0, deleted 0." in broker.run("pull").out
    broker.run("sync", "--undo")
    assert (broker.workspace / "a").read_text() == (broker.workspace / "b").read_text() == "1"


def test_pull_merges_lines_against_the_seed_a_pull_and_a_push(ssh_broker):
    broker = start(ssh_broker, {"f": LINES})
    wanted = LINES
    for here, there, pushes in ((1, 10, False), (20, 30, True), (5, 35, False)):
        edit(broker, "f", f"line {here}\n", "here\n")
        broker.sh(f"sed -i 's/^line {there}$/there/' f")
        assert [step["action"] for step in broker.json("pull", "--dry-run")["plan"]] == ["merge"]
        assert "Merged f\n" in broker.run("pull").out
        wanted = wanted.replace(f"line {here}\n", "here\n").replace(f"line {there}\n", "there\n")
        assert (broker.workspace / "f").read_text() == wanted
        if pushes:
            broker.run("push")
            assert broker.sh("cat f") == wanted
        broker.run("shutdown")


def test_overlapping_changes_keep_both_sides(ssh_broker):
    broker = start(ssh_broker, {"f": LINES})
    edit(broker, "f", "line 3\n", "here\n")
    broker.sh("sed -i 's/^line 3$/there/' f")
    result = broker.run("pull", status=1)
    assert "conflict: f" in result.err
    assert (broker.workspace / "f").read_text() == LINES.replace("line 3\n", "here\n")
    assert broker.run("conflicts", "show", "f").out == LINES.replace("line 3\n", "there\n")


def test_pull_follows_the_mirrors_safety_rules(ssh_broker):
    ssh_broker.configure(sync={"protect": ["guarded"]})
    broker = start(ssh_broker, {"guarded": LINES})
    edit(broker, "guarded", "line 1\n", "here\n")
    before = tree(broker.workspace)
    broker.sh("ln -s ../outside out; echo more >>guarded")
    result = broker.run("pull", status=1)
    assert "not synced: out" in result.err and "guarded" in result.err
    assert tree(broker.workspace) == before


def test_push_sends_local_changes_and_overwrites_no_work(ssh_broker):
    broker = start(ssh_broker, {"a": "1", "b": "1", "both": LINES, "kept": "1"})
    broker.sh("echo theirs >>both; echo 2 >kept; echo 2 >new")
    broker.put({"a": "2", "d/c": "2"})
    edit(broker, "both", "line 1\n", "ours\n")
    (broker.workspace / "b").unlink()
    (broker.workspace / "kept").unlink()
    before = tree(broker.workspace)
    for pushed in (4, 0):
        result = broker.run("push", status=1)
        assert result.out == f"Pushed {pushed}.\n"
        assert "both (the sandbox has changed it too" in result.err
    assert broker.sh("cat a d/c kept new; tail -1 both; test ! -e b") == "222\n2\ntheirs\n"
    assert tree(broker.workspace) == before

    assert paths(broker.api().call("pull")["sync"]["conflicts"]) == {"kept"}
    broker.run("push")
    assert tree(broker.workspace) == tree(broker.remote_workspace())
    assert broker.run("conflicts", "show", "kept").out == "2\n"


@pytest.mark.parametrize("arrived", [0, 1, 150])
def test_a_broker_killed_during_a_pull_loses_nothing(ssh_broker, arrived):
    names = [f"f{i:03}" for i in range(300)]
    broker = start(ssh_broker, dict.fromkeys(names, LINES))
    for name in names:
        edit(broker, name, "line 1\n", "here\n")
    broker.sh("sed -i 's/^line 30$/there/' f*")
    ours = LINES.replace("line 1\n", "here\n")
    merged = ours.replace("line 30\n", "there\n")

    def contents():
        return [(broker.workspace / name).read_text() for name in names]

    pid = broker.daemon_pid()
    pull = broker.popen("pull")
    wait_for(lambda: contents().count(merged) >= arrived, "the pull to get that far")
    kill(pid)
    pull.communicate(timeout=30)
    assert set(contents()) <= {ours, merged}
    broker.run("pull")
    assert set(contents()) == {merged}


def test_a_vanished_root_is_reported_and_deletes_nothing(ssh_broker):
    broker = start(ssh_broker, {"a": "1"})
    shutil.rmtree(broker.remote_root())
    for command in ("diff", "pull", "push"):
        assert "vanished" in broker.run(command, status=1).err
    assert (broker.workspace / "a").read_text() == "1"


def test_they_say_where_they_do_not_apply(ssh_broker):
    assert "there is no sandbox" in ssh_broker.run("pull", status=1).err
    assert ssh_broker.sandboxes() == []
    ssh_broker.configure(workspaceMode="mirror")
    assert "diff is for remote mode" in ssh_broker.run("diff", status=1).err
    ssh_broker.configure(workspaceMode="remote", workspaceAccess="ro")
    broker = start(ssh_broker, {"a": "1"})
    assert "workspaceAccess is ro" in broker.run("pull", status=1).err
    broker.put({"a": "2"})
    broker.run("push")
    assert broker.run("read", "/agent/a").out == "2"


def test_a_private_workspace_has_a_diff(ssh_broker):
    ssh_broker.configure(workspaceAccess="none")
    ssh_broker.sh("echo x >made")
    assert "+++ b/made" in ssh_broker.run("diff").out
