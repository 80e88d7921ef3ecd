"""The tool policy and elevated exec, as calls meet them."""

import json

import pytest

AGENT = "agents.entries.main.tools"
PATCH = "*** Begin Patch\n*** Add File: new\n+x\n*** End Patch"
CALLS = {"exec": {"command": "true"}, "ls": {}, "apply_patch": {"input": PATCH}}
OPEN = {"elevated": {"allowFrom": {"chat": ["alice", 42, "username:Bob"]}}}
ELEVATED = ("--elevated", "--channel", "chat", "--sender", "alice")


def use(broker, tools, own=None):
    broker.config["tools"] = tools
    broker.config["agents"]["entries"] = {"main": {"tools": own or {}}}
    broker.save_config()


def audit(broker):
    """The lines that are written before an elevated command runs, or in its place."""
    entries = map(json.loads, (broker.state / "audit.log").read_text().splitlines())
    return [entry for entry in entries if "allowed" in entry]


def test_calls_and_explain_name_the_deciding_key(local_broker):
    api = local_broker.api()
    sandbox = {"sandbox": {"tools": {"deny": ["exec"]}}}
    for mode, tools, own, tool, key in [
        ("all", {"deny": [" BASH "]}, {"allow": ["exec"]}, "exec", "tools.deny"),
        ("all", {"allow": ["group:runtime"]}, {}, "ls", "tools.allow"),
        ("all", {}, {"deny": ["a*_*h"]}, "apply_patch", f"{AGENT}.deny"),
        ("all", {"allow": ["write"]}, {}, "apply_patch", None),
        ("all", {"profile": "minimal"}, {}, "ls", "tools.profile"),
        ("all", {"profile": "minimal"}, {"profile": "coding"}, "ls", None),
        ("all", {"profile": "minimal", "alsoAllow": ["ls"], "web": {}}, {}, "ls", None),
        ("all", sandbox, {}, "exec", "tools.sandbox.tools.deny"),
        ("all", sandbox, {"sandbox": {"tools": {"deny": []}}}, "exec", None),
        ("off", sandbox, {}, "exec", None),
        ("all", {"exec": {"security": "deny"}}, {}, "exec", "tools.exec.security"),
        ("all", {"exec": {"host": "node"}}, {}, "exec", "tools.exec.host"),
        ("off", {"exec": {"host": "sandbox"}}, {}, "exec", "tools.exec.host"),
        ("off", {"exec": {"ask": "always"}}, {}, "exec", "tools.exec.ask"),
        ("all", {"exec": {"mode": "ask"}}, {}, "exec", None),
        ("all", {"exec": {"mode": "ask", "host": "gateway"}}, {}, "exec", "tools.exec.mode"),
        (
            "all",
            {"exec": {"applyPatch": {"enabled": False}}},
            {},
            "apply_patch",
            "tools.exec.applyPatch.enabled",
        ),
    ]:
        local_broker.settings["mode"] = mode
        use(local_broker, tools, own)
        answer = api.call("explain", tool=tool)["tool"]
        assert answer["allowed"] == (key is None), (tools, own)
        if key is None:
            api.call(tool, **CALLS[tool])
        else:
            error = api.error(tool, **CALLS[tool])
            assert (error.kind, error.config_key, answer["key"]) == ("denied", key, key)


def test_allow_beside_also_allow_is_an_error(local_broker):
    both = {"allow": ["ls"], "alsoAllow": ["read"]}
    for tools in (both, {"sandbox": {"tools": both}}):
        use(local_broker, tools)
        assert "not with both" in local_broker.run("ls", status=1).err


@pytest.mark.parametrize("flags", [(), ("--json",)])
def test_the_configured_timeout_is_a_default(local_broker, flags):
    use(local_broker, {"exec": {"timeoutSeconds": 600}}, {"exec": {"timeoutSeconds": 1}})
    local_broker.run("exec", *flags, "-n", "sleep", "60", status=124)
    local_broker.run("exec", *flags, "-n", "--timeout", "0", "sleep", "1.2")


def test_elevated_runs_here_and_is_logged(broker):
    use(broker, OPEN)
    script = f"touch {broker.home}/out"
    result = broker.json("exec", *ELEVATED, "-n", "-e", "TOKEN=hunter2", "-c", script)
    assert result["sandboxed"] is False and (broker.home / "out").exists()
    (entry,) = audit(broker)
    assert (entry["command"], entry["sender"], entry["allowed"]) == (script, "alice", True)
    assert "hunter2" not in json.dumps(entry)
    assert (broker.state / "audit.log").stat().st_mode & 0o777 == 0o600
    assert broker.json("exec", "-n", "true")["sandboxed"] is True


def test_the_gates_of_elevated(local_broker):
    api = local_broker.api()
    listed = "tools.elevated.allowFrom.chat"
    for own, sender, key in [
        ({}, 42, None),
        ({}, {"username": "bob"}, None),
        ({}, "username:Bob", listed),
        ({}, {"name": "alice"}, listed),
        ({}, None, listed),
        ({"elevated": {"enabled": False}}, "alice", f"{AGENT}.elevated.enabled"),
        ({"elevated": {"allowFrom": {}}}, "alice", f"{AGENT}.elevated.allowFrom.chat"),
        ({"sandbox": {"tools": {"deny": ["exec"]}}}, "alice", f"{AGENT}.sandbox.tools.deny"),
        ({"exec": {"security": "allowlist"}}, "alice", f"{AGENT}.exec.security"),
    ]:
        use(local_broker, OPEN, own)
        params = {"command": "true", "elevated": True, "channel": "chat", "sender": sender}
        if key is None:
            assert api.call("exec", **params)["sandboxed"] is False
        else:
            assert api.error("exec", **params).config_key == key
        assert audit(local_broker)[-1].get("configKey") == key
        if sender:
            assert api.call("explain", channel="chat", sender=sender)["elevatedCall"]["key"] == key


def test_elevated_does_not_run_unlogged(local_broker):
    use(local_broker, OPEN)
    local_broker.run("list")
    (local_broker.state / "audit.log").mkdir()
    assert "audit.log" in local_broker.run("exec", *ELEVATED, "touch", "ran", status=125).err
    assert not (local_broker.workspace / "ran").exists()


def test_tools_among_the_agents_defaults_run_nothing(local_broker):
    local_broker.config["agents"]["defaults"]["tools"] = {"deny": ["exec"]}
    local_broker.save_config()
    assert "Move `tools` to the top" in local_broker.run("exec", "true", status=125).err
