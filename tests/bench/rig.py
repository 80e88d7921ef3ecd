"""What the benchmarks share: a host, the peer to compare with, a clock and the result's shape."""

import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from harness import Broker, Lab, Relay, Sshd, wait_for


@dataclass(frozen=True)
class Figure:
    """A row of the table. `met` is None where there is no target."""

    work: str
    ours: str
    peer: str
    result: str
    target: str = ""
    met: bool | None = None


def median_ms(*actions: Callable[[], object], rounds: int) -> list[float]:
    """Each action's median, once warm. They take turns, so other load falls on all alike."""
    samples: list[list[float]] = [[] for _ in actions]
    batch = 5
    for _ in range(0, rounds, batch):
        for action, times in zip(actions, samples, strict=True):
            action()
            for _ in range(batch):
                start = time.perf_counter()
                action()
                times.append((time.perf_counter() - start) * 1000)
    return [statistics.median(times) for times in samples]


def speedup(work: str, ours_ms: float, peer_ms: float, at_least: float | None = None) -> Figure:
    ratio = peer_ms / ours_ms
    columns = work, f"{ours_ms:.2f} ms", f"{peer_ms:.2f} ms", f"{ratio:.1f}x as fast"
    if at_least is None:
        return Figure(*columns)
    return Figure(*columns, f"{at_least:g}x", ratio >= at_least)


class Rig:
    """One benchmark's sshd. What it hands out lasts as long as the stack."""

    def __init__(self, lab: Lab, stack: ExitStack) -> None:
        self.lab = lab
        self.stack = stack
        self.sshd = stack.enter_context(closing(Sshd(lab)))

    def relay(self, delay_ms: float) -> Relay:
        return self.stack.enter_context(closing(Relay(self.sshd.port, delay_ms)))

    def broker(self, relay: Relay | None = None) -> Broker:
        """On the ssh backend, and run as ourselves, so that no change of account is timed."""
        broker = self.stack.enter_context(closing(Broker(self.lab, self.lab.me)))
        broker.use_ssh(self.sshd, port=relay.port if relay else 0)
        return broker

    def control_master(self, relay: Relay | None = None) -> list[str]:
        """The argv of an `ssh` that reuses an open connection. Add the command to it."""
        path = self.lab.new_dir() / "master"
        *ssh, destination = self.sshd.ssh_argv(port=relay.port if relay else 0)
        ssh += ["-S", str(path)]
        master = subprocess.Popen([*ssh, "-M", "-N", destination], stdin=subprocess.DEVNULL)
        self.stack.enter_context(master)
        self.stack.callback(master.terminate)
        wait_for(path.exists, "the ControlMaster socket")
        return [*ssh, destination]
