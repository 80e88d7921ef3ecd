"""What is in examples/ works as it says."""

import os
import shutil
import subprocess
import sys

import pytest

from harness import REPO


def test_the_demo_runs_to_its_end():
    environment = {**os.environ, "PYTHONPATH": str(REPO / "tests")}
    argv = [sys.executable, "-B", REPO / "examples/demo.py"]
    demo = subprocess.run(argv, env=environment, capture_output=True, text=True, timeout=120)
    assert demo.returncode == 0, demo.stdout + demo.stderr
    assert demo.stdout.index("FAILED (failures=1)") < demo.stdout.index("\nOK\n")


@pytest.mark.parametrize(
    ("name", "agent", "access"), [("ssh.yaml", "main", "rw"), ("gateway.json5", "reviewer", "ro")]
)
def test_an_example_config_loads(local_broker, name, agent, access):
    config = shutil.copy(REPO / "examples" / name, local_broker.dir)
    sandbox = local_broker.json("--config", config, "--agent", agent, "explain")["sandbox"]
    assert (sandbox["mode"], sandbox["workspaceAccess"]) == ("all", access)
