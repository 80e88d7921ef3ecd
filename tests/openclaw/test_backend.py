"""The plugin and a real sshd under a stand-in for OpenClaw, for cases too many for the real one."""

import json
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import pids_with_argument, wait_for_exit

SCOPE_KEY = "agent:main:workspace:0123"
ATTACHMENT = "media/inbound/openclaw-staged-1/input-a.txt"


class StandIn:
    def __init__(self, broker, plugin):
        self.broker = broker
        self.folder = broker.dir / "derived"
        self.private = broker.dir / "private"
        self.private.mkdir()
        self.config = {"agents": {"defaults": {"sandbox": {"ssh": broker.settings["ssh"]}}}}
        argv = [shutil.which("node"), Path(__file__).with_name("stand_in.mjs")]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        argv += [plugin, self.folder]
        self.process = subprocess.Popen(argv, env=broker.env, cwd=broker.dir, **pipes)

    def attempt(self, name, **argument):
        print(json.dumps([name, argument], default=str), file=self.process.stdin, flush=True)
        return json.loads(self.process.stdout.readline())

    def call(self, name, **argument):
        outcome = self.attempt(name, **argument)
        assert "error" not in outcome, outcome["error"]
        return outcome.get("result")

    def turn(self, access="rw", scope_key=SCOPE_KEY, **options):
        self.call("load", options=options, config=self.config)
        self.local = self.broker.workspace if access == "rw" else self.private
        return self.call(
            "turn",
            scopeKey=scope_key,
            workspaceDir=self.local,
            agentWorkspaceDir=self.broker.workspace,
            skillsWorkspaceDir=self.private,
            cfg={"workspaceAccess": access, "docker": {}},
        )

    def sh(self, command):
        result = self.call("exec", command=command, env={})
        assert result["status"] == 0, result["stderr"]
        return result["stdout"]


@pytest.fixture
def gateway(broker, plugin):
    stand_in = StandIn(broker, plugin)
    with stand_in.process:
        yield stand_in


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


@pytest.mark.parametrize("mode", ["remote", "mirror"])
@pytest.mark.parametrize("access", ["rw", "none", "ro"])
def test_new_skills_and_attachments_reach_an_existing_sandbox(gateway, access, mode):
    skills = ".openclaw/sandbox-skills/skills" if access == "rw" else "skills"
    put(gateway.private / "skills/old/run", "echo old")
    gateway.turn(access, workspaceMode=mode)
    shutil.rmtree(gateway.private / "skills/old")
    put(gateway.private / "skills/new/run", "echo new")
    gateway.turn(access, workspaceMode=mode)
    put(gateway.local / ATTACHMENT, "attached")
    put((gateway.local / ATTACHMENT).with_name(".gitignore"), "*\n")

    assert gateway.call("readFile", filePath=ATTACHMENT, cwd=gateway.local) == "attached"
    assert gateway.call("readFile", filePath=f"{skills}/new/run") == "echo new"
    assert gateway.call("stat", filePath=f"{skills}/old/run") is None
    assert "error" in gateway.attempt("writeFile", filePath=f"{skills}/new/run", data="x")
    if access != "ro":
        assert gateway.sh(f"{skills}/new/run; cat {ATTACHMENT}") == "new\nattached"
    assert not (gateway.broker.workspace / ".openclaw/sandbox-skills").exists()


def test_an_attachment_is_sent_once(gateway):
    gateway.turn()
    put(gateway.local / ATTACHMENT, "attached")
    gateway.sh(f"echo ' and changed' >>{ATTACHMENT}")
    gateway.turn()
    assert gateway.sh(f"cat {ATTACHMENT}") == "attached and changed\n"


def test_a_mirror_syncs_back_also_before_it_is_removed(gateway, broker):
    handle = gateway.turn(workspaceMode="mirror")
    gateway.call("writeFile", filePath="a/b.txt", data="written")
    gateway.call("rename", **{"from": "a/b.txt", "to": broker.workspace / "c.txt"})
    assert (broker.workspace / "c.txt").read_text() == "written"
    (broker.remote_workspace() / "late.txt").write_text("late")
    entry = {"containerName": handle["runtimeId"], "sessionKey": SCOPE_KEY}
    for _ in range(2):
        gateway.call("removeRuntime", entry=entry, config=gateway.config)
    assert (broker.workspace / "late.txt").read_text() == "late"
    assert not gateway.call("describeRuntime", entry=entry, config=gateway.config)["running"]


def test_each_scope_key_has_its_own_sandbox_on_one_connection(gateway):
    keys = [SCOPE_KEY, "agent:main:other:workspace:0123", SCOPE_KEY]
    first, second, again = (gateway.turn(scope_key=key)["runtimeId"] for key in keys)
    assert first == again != second
    assert len(pids_with_argument(str(gateway.folder))) == 2  # the stand-in and `serve --stdio`
    assert gateway.turn(scope_key="shared")["runtimeId"].startswith("shared-")


def test_a_list_of_hosts_replaces_openclaws_target(gateway, broker):
    target = broker.settings["ssh"]["target"]
    broker.settings["ssh"]["target"] = "nobody@127.0.0.1:1"
    assert gateway.turn(ssh={"targets": [target]})["configLabel"] == target


@pytest.mark.parametrize("history", ["head", "none"])
def test_the_git_block_applies(gateway, broker, history):
    git = ["git", "-C", broker.workspace, "-c", "user.name=t", "-c", "user.email=t@example.com"]
    broker.put({"a.txt": "a"})
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "first"]):
        subprocess.run([*git, *words], env=broker.env, check=True)
    gateway.turn(git={"history": history})
    assert (broker.remote_workspace() / ".git").exists() == (history == "head")


def test_the_bridge(gateway):
    gateway.turn()
    created = [gateway.call("createFileExclusive", filePath="d/f", data=text) for text in "ab"]
    assert created == ["created", "exists"] and gateway.sh("cat d/f") == "a"
    assert gateway.call("readDirectory", filePath="d") == [{"name": "f", "isDirectory": False}]
    assert "outside the sandbox" in gateway.attempt("readFile", filePath="../x")["error"]
    gateway.sh("seq 2400000 >big")
    assert gateway.call("readFile", filePath="big").split() == [*map(str, range(1, 2400001))]
    assert "exceeds 9 bytes" in gateway.attempt("readFile", filePath="big", maxBytes=9)["error"]
    script = {"script": 'cat; echo "$1"; exit 4', "args": ["b"], "stdin": "a"}
    result = gateway.call("runShellCommand", allowFailure=True, **script)
    assert (result["code"], bytes(result["stdout"]["data"])) == (4, b"ab\n")


def test_the_connection_starts_again(gateway):
    gateway.turn()
    (relay,) = set(pids_with_argument(str(gateway.folder))) - {gateway.process.pid}
    os.kill(relay, signal.SIGKILL)
    wait_for_exit(relay)
    gateway.attempt("stat", filePath=".")  # may be sent before the plugin learns of the end
    assert gateway.call("stat", filePath=".")["type"] == "directory"


def test_variables_act_only_in_the_sandbox_and_stay_out_of_argv(gateway):
    gateway.turn()
    env = {"SANDBOX_STATE_DIR": "/nowhere", "HOME": "/elsewhere"}
    result = gateway.call("exec", command="echo $SANDBOX_STATE_DIR $HOME", env=env)
    assert result["stdout"] == "/nowhere /elsewhere\n"
    assert result["env"]["HOME"] == str(gateway.broker.home)
    assert "/nowhere" not in " ".join(result["argv"])
    assert "no variable name" in gateway.attempt("exec", command="true", env={"a;b": ""})["error"]


def test_secrets_stay_out_of_the_derived_config(gateway, broker):
    ssh = broker.settings["ssh"]
    ssh["identityData"] = Path(ssh.pop("identityFile")).read_text()
    isolation = {"env": {"TOKEN": "hush ${HOME}"}, "setupCommand": ['echo "${TOKEN}" >made']}
    gateway.turn(isolation=isolation)
    assert gateway.sh('cat made; echo "$TOKEN"') == "hush ${HOME}\n" * 2
    (derived,) = gateway.folder.glob("*.json")
    assert derived.stat().st_mode & 0o777 == 0o600
    assert "PRIVATE KEY" not in derived.read_text() and "hush" not in derived.read_text()


@pytest.mark.parametrize(
    ("options", "fix"),
    [({"command": "/missing"}, "config.command"), ({"isolation": {"netwrk": "open"}}, "network")],
)
def test_a_wrong_option_names_its_fix(gateway, options, fix):
    with pytest.raises(AssertionError, match=fix):
        gateway.turn(**options)
