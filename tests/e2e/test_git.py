"""A sandbox's private repository and `sandbox fetch`, judged by the real git."""

import os
import shutil
import subprocess

import pytest

pytestmark = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")

STATUS = "git status --porcelain --branch"


def here(broker, script):
    """Runs a script in the local workspace."""
    env = {"PATH": os.environ["PATH"], "HOME": broker.dir}
    env["GIT_CONFIG_GLOBAL"] = broker.dir / "test.gitconfig"
    env["GIT_CONFIG_GLOBAL"].write_text("[safe]\ndirectory=*\n[user]\nname=T\nemail=t@example.com")
    command = ["sh", "-ec", script]
    return subprocess.check_output(command, cwd=broker.workspace, env=env, text=True)


@pytest.fixture
def project(make_broker):
    def make(mode="remote", **settings):
        broker = make_broker(workspaceMode=mode, workspaceAccess="rw", **settings)
        here(
            broker,
            """git init -qb topic/x; mkdir src; echo 1 >src/a; echo old >old; : >empty
            seq 50000 >big; ln -s src/a link; git add .; git commit -qm one
            git rm -q old; echo 2 >src/a; git commit -qam two""",
        )
        return broker

    return make


@pytest.mark.parametrize(("history", "log"), [("head", "two\n"), ("full", "two\none\n")])
def test_status_is_the_same_and_nothing_private_travels(project, history, log):
    broker = project(git={"history": history})
    status = here(
        broker,
        f"""git config user.name 'A "B" C'; git remote add origin https://TOKEN@example.com/r
        echo TOKEN >.git/hooks/pre-commit; git branch other; echo staged >new; git add new
        echo more >>new; echo u >untracked; echo i >intent; git add -N intent; rm empty
        chmod +x big; {STATUS}""",
    )
    assert broker.sh(STATUS) == status
    assert broker.sh("git fsck --strict 2>&1; git log --format=%s") == log
    assert broker.sh("grep -rl TOKEN .git; git remote; git branch") == "* topic/x\n"
    author = broker.sh("git commit -qm three && git log -1 --format='%an %ae'")
    assert author == 'A "B" C sandbox@localhost\n'
    assert not list(broker.dir.rglob("workbenches/*"))


@pytest.mark.parametrize(
    "script",
    [
        "git checkout -q --detach",
        "rm -rf .git; git init -q; git add src",
        "mkdir ../m; mv .git ../m; rm -r ./*; git -C ../m worktree add -qb linked $PWD",
        "mv .git ../m; rm -r ./*; git clone -q --depth 1 file://$PWD/../m .; git remote rm origin",
    ],
    ids=["detached", "unborn", "worktree", "shallow"],
)
def test_other_kinds_of_repository(project, script):
    broker = project(git={"history": "full"})
    status = here(broker, f"{script}; {STATUS}")
    assert broker.sh(f"git fsck 2>/dev/null && {STATUS}") == status


def test_a_clone_has_only_committed_work(project):
    broker = project(git={"clone": True})
    here(broker, "echo 3 >src/a; echo s >staged; git add staged; echo u >untracked")
    seen = broker.sh("git status --porcelain; cat link; ls; git log --format=%s")
    assert seen.split() == ["2", "big", "empty", "link", "src", "two", "one"]


@pytest.mark.parametrize(
    ("script", "settings", "warning"),
    [
        ("echo a >src/.sandboxignore", {}, "src/a"),
        ("true", {"sync": {"exclude": ["old"]}, "git": {"history": "full"}}, "git has old"),
        ("rm -rf .git; git init -q --object-format=sha256", {}, "cannot open"),
        ("true", {"git": {"history": "none"}}, None),
    ],
)
def test_a_sandbox_without_history(project, script, settings, warning):
    broker = project(**settings)
    here(broker, script)
    said = broker.run("exec", "-c", "test -e big && test ! -e .git").err
    assert warning in said if warning else "history" not in said


def test_a_mirror_does_not_report_its_own_repository(project):
    broker = project("mirror")
    result = broker.api().call("exec", command="echo 3 >src/a; git commit -qam three")
    assert (result["exitCode"], result["sync"]["skipped"]) == (0, [])
    assert here(broker, "git status --porcelain") == " M src/a\n"


def test_a_mirror_follows_local_commits_while_it_has_none_of_its_own(project):
    broker = project("mirror")
    state = f"git rev-parse HEAD; {STATUS}"
    broker.sh("true")
    for script in (
        "echo 3 >src/a; git commit -qam three",
        "git checkout -qb next; for i in 4 5; do echo $i >big; git commit -qam $i; done",
    ):
        expected = here(broker, f"{script}; {state}")
        assert broker.sh(f"git fsck 2>&1 --no-dangling; {state}") == expected

    broker.sh("git commit -q --allow-empty -m theirs")
    here(broker, "git commit -q --allow-empty -m ours")
    stayed = broker.run("exec", "-c", "git log -1 --format=%s")
    assert stayed.out == "theirs\n"
    assert "of its own" in stayed.err
    [branch] = [b for b in broker.json("fetch")["branches"] if b["branch"] == "next"]
    expected = here(broker, f"git merge -q --no-edit {branch['ref']}; {state}")
    assert broker.sh(f"git fsck 2>&1 --no-dangling; {state}") == expected


def test_fetch_brings_only_new_objects_and_loses_no_earlier_fetch(project):
    broker = project()
    assert "no sandbox" in broker.run("fetch", status=1).err
    state = f"{STATUS}; git for-each-ref refs/heads; cat src/a"
    before = here(broker, state)
    tip = broker.sh("echo 3 >src/a; git commit -qam three; git rev-parse HEAD").strip()
    result = broker.json("fetch")
    [branch] = result["branches"]
    ref = f"refs/sandboxes/{result['name']}/topic/x"
    assert (branch["ref"], branch["commit"], branch["objects"]) == (ref, tip, 4)
    assert result["receivedBytes"] < 5000
    assert broker.run("fetch").out == f"unchanged  {ref}\n"

    broker.sh("git commit -q --amend -m amended; git gc -q; git checkout -q --detach")
    assert "kept as" in broker.run("fetch").out
    broker.run("recreate", "--all", "--force")
    listing = "git for-each-ref --format='%(refname:lstrip=3) %(subject)' refs/sandboxes"
    expected = ["HEAD amended", "topic/x amended", f"topic/x-was-{tip[:12]} three"]
    assert here(broker, f"git fsck --strict 2>&1; {listing}").splitlines() == expected
    assert here(broker, state) == before


def test_fetch_refuses_unsound_branches_and_takes_the_rest(project):
    broker = project()
    broker.sh(
        r"""set -e
        blob() { echo $1 | git hash-object -w --stdin; }
        file() { echo .git/objects/$(echo $1 | sed 's|..|&/|'); }
        branch() { git branch $1 $(git commit-tree -p HEAD -m m $(printf "$2" | git mktree)); }
        branch good "100644 blob $(blob good)\tf\n"
        branch dotgit "100644 blob $(blob a)\t.GIT\n"
        branch twice "100644 blob $(blob a)\tf\n100644 blob $(blob b)\tf\n"
        branch missing "100644 blob $(blob c)\tf\n"; rm -f $(file $(blob c))
        branch forged "100644 blob $(blob d)\tf\n"; cp -f $(file $(blob e)) $(file $(blob d))
        git cat-file commit HEAD | sed 's/^author .*/author x <x> 01 +0/' >bad
        git hash-object -w -t commit --literally bad >.git/refs/heads/header
        blob f >.git/refs/heads/blob
        git rev-parse HEAD >.git/refs/heads/a..b
        mkfifo .git/refs/heads/fifo; ln -s ../../HEAD .git/refs/heads/link"""
    )
    result = broker.api().call("fetch")
    assert {row["branch"] for row in result["branches"]} == {"good", "topic/x"}
    reasons = {row["branch"]: row["message"].split(": ")[-1] for row in result["failed"]}
    assert reasons == {
        "dotgit": "an entry is named .git",
        "twice": "it has a name twice",
        "missing": "it is missing or damaged",
        "forged": "it is damaged",
        "header": "its header is malformed",
        "blob": "it is another kind of object",
        "a..b": "git allows no such branch name",
    }
    assert here(broker, "git fsck --strict --unreachable 2>&1") == ""
    assert "refused    dotgit" in broker.run("fetch", status=1).out
