"""The plugin's tests use the installed product, in a network with nothing but loopback."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest
from real_openclaw import install_plugin, is_cut_off

from harness import Broker, Lab, Sshd


@pytest.fixture(scope="session")
def lab() -> Iterator[Lab]:
    if not is_cut_off():
        pytest.exit("These tests need a network of their own: run `make test-openclaw`.", 1)
    with closing(Lab()) as lab:
        yield lab


@pytest.fixture(scope="session")
def sshd(lab: Lab) -> Iterator[Sshd]:
    with closing(Sshd(lab)) as server:
        yield server


@pytest.fixture(scope="session")
def plugin(lab: Lab) -> Path:
    return install_plugin(lab)


@pytest.fixture
def broker(lab: Lab, sshd: Sshd) -> Iterator[Broker]:
    """Its account is the test's own, which can read the Node and OpenClaw in the build folder."""
    with closing(Broker(lab, lab.me)) as broker:
        broker.use_ssh(sshd)
        yield broker
