"""The real OpenClaw, the plugin and a real sshd. Only the model is a stand-in."""

import json
import re

from real_openclaw import SESSION, openclaw, run_turn
from scripted_model import ScriptedModel

from harness import Sleeper

ATTACHMENT = "media/inbound/openclaw-staged-1/input-note.txt"
SKILL = "---\nname: greet\ndescription: Greets people\n---\nSay hello twice.\n"
PATCH = """*** Begin Patch
*** Add File: docs/new.txt
+added
*** Update File: notes/a.txt
*** Move to: notes/b.txt
@@
-one 2
+one 2 three
*** Delete File: seeded.txt
*** End Patch"""


def give_the_key_by_ref(broker):
    provider = {"source": "file", "path": str(broker.dir / "identity"), "mode": "singleValue"}
    broker.config["secrets"] = {"providers": {"key": provider}}
    ref = {"source": "file", "provider": "key", "id": "value"}
    broker.configure(ssh={"identityFile": None, "identityData": ref})


def use_exec(broker):
    assert "from the gateway" in (yield "exec", {"command": "cat seeded.txt"})
    failed = yield "exec", {"command": "echo oops >&2; exit 3"}
    assert "oops" in failed and "code 3" in failed
    request = {"command": "pwd; env", "workdir": "skills", "env": {"ASKED": "a 'b' $c"}}
    seen = yield "exec", request
    assert seen.splitlines()[0].endswith("/workspace/skills")
    assert "ASKED=a 'b' $c" in seen and "FROM_CONFIG=configured" in seen
    for private in ("/gateway-only", "leaked", str(broker.home), "SANDBOX_PASS_"):
        assert private not in seen
    assert "(Command exited with code 1)" in (yield "exec", {"command": f"cat {broker.dir}/public"})


def use_process():
    def start(command):
        started = yield "exec", {"command": command, "background": True}
        return {"sessionId": re.search(r"session (\S+),", started)[1]}

    run = yield from start('read line; echo "got $line"')
    assert run["sessionId"] in (yield "process", {"action": "list"})
    yield "process", {"action": "write", "data": "ping\n", "eof": True, **run}
    assert "got ping" in (yield "process", {"action": "poll", "timeout": 30000, **run})

    sleeper = Sleeper()
    run = yield from start(sleeper.command)
    sleeper.wait_started()
    yield "process", {"action": "kill", **run}
    sleeper.wait_gone()


def use_files(broker):
    remote = broker.remote_workspace()
    assert "from the gateway" in (yield "read", {"path": "seeded.txt"})
    said = yield "write", {"path": "notes/a.txt", "content": "one two\n"}
    assert (remote / "notes/a.txt").read_text() == "one two\n", said
    said = yield "edit", {"path": "notes/a.txt", "edits": [{"oldText": "two", "newText": "2"}]}
    assert (remote / "notes/a.txt").read_text() == "one 2\n", said
    said = yield "apply_patch", {"input": PATCH}
    assert "Success" in said
    assert (remote / "docs/new.txt").read_text() == "added\n"
    assert (remote / "notes/b.txt").read_text() == "one 2 three\n"
    assert not (remote / "notes/a.txt").exists() and not (remote / "seeded.txt").exists()
    assert "beyond the jail" not in (yield "read", {"path": f"{broker.dir}/public"})


def use_what_is_handed_in(broker, prompt):
    skill = re.search(r"/[\w./-]+/greet/SKILL\.md", prompt)[0]
    assert "hello twice" in (yield "read", {"path": skill})
    assert "hello twice" in (yield "exec", {"command": f"cat {skill}"})
    broker.put({ATTACHMENT: "came after the seed"})
    assert "came after the seed" in (yield "exec", {"command": f"cat {ATTACHMENT}"})


def test_tools_and_administration(broker, plugin):
    def script():
        yield from use_exec(broker)
        yield from use_process()
        yield from use_files(broker)
        yield from use_what_is_handed_in(broker, model.prompt)

    broker.put({"seeded.txt": "from the gateway\n", "skills/greet/SKILL.md": SKILL})
    give_the_key_by_ref(broker)
    (broker.dir / "public").write_text("beyond the jail")
    model = ScriptedModel(script())
    run_turn(broker, plugin, model, isolation={"env": {"FROM_CONFIG": "configured"}})
    assert (broker.workspace / "seeded.txt").exists() and not (broker.workspace / "docs").exists()

    root = broker.remote_root()
    (entry,) = json.loads(openclaw(broker, "sandbox", "list", "--json"))["containers"]
    assert entry["containerName"] == root.name and entry["backendId"] == "sandbox-broker"
    assert entry["running"] and entry["imageMatch"]
    assert entry["image"] == broker.settings["ssh"]["target"]

    explained = json.loads(openclaw(broker, "sandbox", "explain", "--session", SESSION, "--json"))
    assert explained["sandbox"]["runtimeWorkdir"] in ("/workspace", str(root / "workspace"))

    openclaw(broker, "sandbox", "recreate", "--all", "--force")
    assert not root.exists() and broker.sandboxes() == []


def test_a_mirror(broker, plugin):
    def script():
        yield "write", {"path": "written.txt", "content": "by the agent"}
        assert (broker.workspace / "written.txt").read_text() == "by the agent"
        broker.put({"written.txt": "by the user"})
        yield "exec", {"command": "mv written.txt moved.txt"}
        assert (broker.workspace / "moved.txt").read_text() == "by the user"
        yield from use_what_is_handed_in(broker, model.prompt)

    broker.configure(scope="session")
    broker.put({"skills/greet/SKILL.md": SKILL})
    model = ScriptedModel(script())
    run_turn(broker, plugin, model, workspaceMode="mirror")
    assert not (broker.workspace / "written.txt").exists()
