"""The plugin's tests use the installed product, in a network with nothing but loopback."""

import os
import socket
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from harness import REPO, Broker, Lab, Sshd


@pytest.fixture(scope="session")
def lab() -> Iterator[Lab]:
    if [name for _, name in socket.if_nameindex()] != ["lo"] or "OPENCLAW" not in os.environ:
        pytest.exit("These tests need a network of their own: run `make test-openclaw`.", 1)
    with closing(Lab()) as lab:
        yield lab


@pytest.fixture(scope="session")
def sshd(lab: Lab) -> Iterator[Sshd]:
    with closing(Sshd(lab)) as server:
        yield server


@pytest.fixture(scope="session")
def plugin(lab: Lab) -> Path:
    """The plugin's folder after `make install`."""
    root = lab.new_dir(prefix="install")
    build = os.path.relpath(os.environ["SANDBOX_BUILD"], REPO)
    settings = [f"BUILD={build}", f"DESTDIR={root}", "PREFIX=/opt/broker"]
    subprocess.run(["make", "-s", "-C", REPO, "install", *settings], check=True)
    return root / "opt/broker/share/sandbox-broker/openclaw-plugin"


@pytest.fixture
def broker(lab: Lab, sshd: Sshd) -> Iterator[Broker]:
    """Its account is the test's own, which can read the Node and OpenClaw in the build folder."""
    with closing(Broker(lab, lab.me)) as broker:
        broker.use_ssh(sshd)
        yield broker
