"""Configures and runs the real OpenClaw in a Broker's home, for the tests and the benchmark."""

import json
import os
import socket
import subprocess
from contextlib import closing
from pathlib import Path

from scripted_model import Json, ScriptedModel

from harness import REPO, Broker, Lab

PLUGIN = "sandbox-broker"
SESSION = "agent:main:test"


def is_cut_off() -> bool:
    """Whether run.sh started this, in a network with nothing but loopback."""
    return [name for _, name in socket.if_nameindex()] == ["lo"] and "OPENCLAW" in os.environ


def install_plugin(lab: Lab) -> Path:
    """The plugin's folder after `make install`."""
    root = lab.new_dir(prefix="install")
    build = os.path.relpath(os.environ["SANDBOX_BUILD"], REPO)
    settings = [f"BUILD={build}", f"DESTDIR={root}", "PREFIX=/opt/broker"]
    subprocess.run(["make", "-s", "-C", REPO, "install", *settings], check=True)
    return root / "opt/broker/share/sandbox-broker/openclaw-plugin"


def _write_config(broker: Broker, plugin: Path, backend: str, port: int, options: Json) -> None:
    model = {"id": "m", "name": "m", "contextWindow": 200000, "maxTokens": 4096}
    server: Json = {"baseUrl": f"http://127.0.0.1:{port}/v1", "apiKey": "x", "models": [model]}
    config = {
        "update": {"checkOnStart": False, "auto": {"enabled": False}},
        "telemetry": {"enabled": False},
        "logging": {"file": str(broker.dir / "openclaw.log")},
        "secrets": broker.config.get("secrets", {}),
        "models": {
            "mode": "replace",
            "catalogRefresh": {"enabled": False},
            "providers": {"scripted": {**server, "api": "openai-completions"}},
        },
        "agents": {
            "defaults": {
                "model": {"primary": "scripted/m"},
                "workspace": str(broker.workspace),
                "skipBootstrap": True,
                "sandbox": {**broker.settings, "backend": backend},
            }
        },
        "plugins": {
            "allow": [PLUGIN],
            "slots": {"memory": "none"},
            "load": {"paths": [str(plugin)]},
            "entries": {PLUGIN: {"enabled": True, "config": options}},
        },
    }
    (broker.home / ".openclaw").mkdir()
    (broker.home / ".openclaw/openclaw.json").write_text(json.dumps(config))


def openclaw(broker: Broker, *args: str) -> str:
    env = {"PATH": f"{os.environ['PATH']}:/gateway-only", "GATEWAY_ONLY": "leaked"}
    env |= {f"OPENCLAW_{name}": "1" for name in ("NO_AUTO_UPDATE", "SKIP_CHANNELS")}
    result = subprocess.run(
        [os.environ["OPENCLAW"], *args],
        env=broker.environment(env),
        cwd=broker.home,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run_turn(
    broker: Broker, plugin: Path, model: ScriptedModel, backend: str = PLUGIN, **options: object
) -> None:
    """One turn of the agent, until the model's script ends. `options` are the plugin's."""
    with closing(model):
        _write_config(broker, plugin, backend, model.server_port, options)
        said = openclaw(broker, "agent", "--local", "--session-key", SESSION, "-m", "go")
    if model.failure:
        raise model.failure
    assert model.finished, said
