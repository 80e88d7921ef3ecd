"""What the benchmarks share: a host, the peer to compare with, a clock and the result's shape."""

import os
import statistics
import subprocess
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass

from harness import Broker, Lab, Relay, Sshd, SshdOptions, wait_for

KIB = 1024
MIB = 1024 * KIB
DELAY_MS = 40


@dataclass(frozen=True)
class Figure:
    """A row of the table. `met` is None where there is no target."""

    work: str
    ours: str
    peer: str
    result: str
    target: str = ""
    met: bool | None = None


def scaled(size: int) -> int:
    """BENCH_SCALE=0.1 shrinks the large workloads. A row names the size that it measured."""
    return max(1, round(size * float(os.environ.get("BENCH_SCALE", "1"))))


def time_ms(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return (time.perf_counter() - start) * 1000


def median_ms(*actions: Callable[[], object], rounds: int) -> list[float]:
    """Each action's median, once warm. They take turns, so other load falls on all alike."""
    samples: list[list[float]] = [[] for _ in actions]
    batch = 5
    for _ in range(0, rounds, batch):
        for action, times in zip(actions, samples, strict=True):
            action()
            times += [time_ms(action) for _ in range(batch)]
    return [statistics.median(times) for times in samples]


def speedup(work: str, ours_ms: float, peer_ms: float, at_least: float | None = None) -> Figure:
    ratio = peer_ms / ours_ms
    columns = work, f"{ours_ms:.2f} ms", f"{peer_ms:.2f} ms", f"{ratio:.1f}x as fast"
    if at_least is None:
        return Figure(*columns)
    return Figure(*columns, f"{at_least:g}x", ratio >= at_least)


def round_trips(work: str, ours_ms: float, peer_ms: float, at_most: int) -> Figure:
    """Of a call through a relay of DELAY_MS. Half a trip is allowed for the work itself."""
    trips = ours_ms / DELAY_MS
    columns = f"{ours_ms:.2f} ms", f"{peer_ms:.2f} ms", f"{trips:.2f} round trips"
    return Figure(f"{work} at {DELAY_MS} ms", *columns, str(at_most), round(trips) <= at_most)


def under(work: str, mib: float, limit_mib: int, detail: str = "") -> Figure:
    return Figure(work, f"{mib:.1f} MiB", "", detail, f"under {limit_mib} MiB", mib < limit_mib)


class Rig:
    """One benchmark's sshd. What it hands out lasts as long as the stack."""

    def __init__(self, lab: Lab, stack: ExitStack, options: SshdOptions | None = None) -> None:
        self.lab = lab
        self.stack = stack
        self.sshd = stack.enter_context(closing(Sshd(lab, options)))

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
