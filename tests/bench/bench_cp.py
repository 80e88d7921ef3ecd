"""`sandbox cp` of random bytes, beside `ssh cat` over ControlMaster, and a `read` meanwhile"""

import os
import socket
import statistics
import subprocess
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from harness import Relay
from harness.processes import with_descendants

from .rig import DELAY_MS, MIB, Figure, Rig, scaled, time_ms, under
from .usage import daemon_of, on_host, peak_mib, role_of

SIZE_MIB = scaled(1024)
LOOPBACK_ROUNDS = 3
AT_LEAST = 0.9
READ_TRIPS = 3
READ_PAUSE_SECONDS = 0.05
RELAY_PROBE_MIB = 256
RELAY_HEADROOM = 2
WAYS = "in", "out"


class Copier(ABC):
    """Ours or the peer's. `times_ms` holds each copy's time, by its way: "in" or "out"."""

    remote: Path

    def __init__(self) -> None:
        self.times_ms: dict[str, list[float]] = {way: [] for way in WAYS}

    @abstractmethod
    def copy_ms(self, way: str, local: Path) -> float:
        """Copy `local` to `remote`, or back."""

    def there_and_back(self, source: Path) -> None:
        back = source.with_name("back")
        for way, local in zip(WAYS, (source, back), strict=True):
            self.times_ms[way].append(self.copy_ms(way, local))
        subprocess.run(["cmp", source, back], check=True)
        back.unlink()
        self.remote.unlink()

    def rate(self, way: str) -> float:
        return SIZE_MIB / statistics.median(self.times_ms[way]) * 1000


class Cat(Copier):
    def __init__(self, rig: Rig, relay: Relay | None) -> None:
        super().__init__()
        self.ssh = rig.control_master(relay)
        self.remote = rig.lab.new_dir(rig.lab.default_account) / "big"

    def copy_ms(self, way: str, local: Path) -> float:
        inwards = way == "in"
        argv = [*self.ssh, f"cat {'>' if inwards else '<'} {self.remote}"]
        with local.open("rb" if inwards else "wb") as file:
            stdin, stdout = (file.fileno(), None) if inwards else (subprocess.DEVNULL, file)
            return time_ms(lambda: subprocess.run(argv, stdin=stdin, stdout=stdout, check=True))


class Cp(Copier):
    """Reads a small file from the same sandbox all the while."""

    def __init__(self, rig: Rig, relay: Relay | None) -> None:
        super().__init__()
        self.broker = rig.broker(relay)
        self.broker.put({"small": "text"})
        self.api = self.broker.api()
        self.read()
        self.remote = self.broker.remote_workspace() / "big"
        self.reads_ms: dict[str, list[float]] = {way: [] for way in WAYS}
        self.cli_mib = 0.0

    def read(self) -> None:
        assert self.api.call("read", path="small")["content"] == "text"

    def copy_ms(self, way: str, local: Path) -> float:
        paths = (str(local), ":big") if way == "in" else (":big", str(local))
        running: list[int] = []
        done = threading.Event()

        def copy() -> None:
            process = self.broker.popen("cp", *paths)
            running.append(process.pid)
            _, complaint = process.communicate()
            done.set()
            assert process.returncode == 0, complaint

        with ThreadPoolExecutor() as pool:
            timing = pool.submit(time_ms, copy)
            while not done.wait(READ_PAUSE_SECONDS) and not timing.done():
                self.cli_mib = max([self.cli_mib, *map(peak_mib, running)])
                self.reads_ms[way].append(time_ms(self.read))
            return timing.result()


def read_figure(work: str, times_ms: list[float], delayed: bool) -> Figure:
    """Loopback has no round trip to count in."""
    slow_ms = sorted(times_ms)[len(times_ms) * 95 // 100]
    columns = f"read beside {work}, 95th percentile", f"{slow_ms:.2f} ms", ""
    if not delayed:
        return Figure(*columns, f"the slowest {max(times_ms):.0f} ms")
    trips = slow_ms / DELAY_MS
    result = f"{trips:.2f} round trips, the slowest {max(times_ms) / DELAY_MS:.2f}"
    return Figure(*columns, result, str(READ_TRIPS), trips <= READ_TRIPS)


def relay_rate() -> float:
    """What the relay carries without SSH, in MiB/s."""
    data = bytes(RELAY_PROBE_MIB * MIB)
    with (
        socket.create_server(("127.0.0.1", 0)) as server,
        closing(Relay(server.getsockname()[1], DELAY_MS)) as relay,
        socket.create_connection(("127.0.0.1", relay.port)) as sender,
        server.accept()[0] as receiver,
        ThreadPoolExecutor() as pool,
    ):

        def carry() -> None:
            sending = pool.submit(sender.sendall, data)
            for _ in range(RELAY_PROBE_MIB):
                assert len(receiver.recv(MIB, socket.MSG_WAITALL)) == MIB
            sending.result()

        return RELAY_PROBE_MIB / time_ms(carry) * 1000


def compare(rig: Rig, source: Path, relay: Relay | None) -> Iterator[Figure]:
    ours, peer = Cp(rig, relay), Cat(rig, relay)
    for _ in range(1 if relay else LOOPBACK_ROUNDS):
        ours.there_and_back(source)
        peer.there_and_back(source)

    where = f" at {DELAY_MS} ms" if relay else ""
    for way in WAYS:
        ratio = ours.rate(way) / peer.rate(way)
        rates = f"{ours.rate(way):.0f} MiB/s", f"{peer.rate(way):.0f} MiB/s"
        columns = f"cp {way}, {SIZE_MIB} MiB{where}", *rates, f"{ratio:.2f}x as fast"
        yield Figure(*columns, f"{AT_LEAST}x", ratio >= AT_LEAST)
        if ours.reads_ms[way]:
            yield read_figure(f"cp {way}{where}", ours.reads_ms[way], relay is not None)

    pids = with_descendants([daemon_of(ours.broker)]) + on_host(rig.sshd)
    mib, role = max([(ours.cli_mib, "sandbox"), *((peak_mib(pid), role_of(pid)) for pid in pids)])
    yield under(f"largest process in cp{where}", mib, 64, role)
    if relay:
        alone = relay_rate()
        headroom = alone / max(side.rate(way) for side in (ours, peer) for way in WAYS)
        columns = "the relay alone", "", f"{alone:.0f} MiB/s", f"{headroom:.1f}x the fastest copy"
        yield Figure(*columns, f"{RELAY_HEADROOM}x", headroom >= RELAY_HEADROOM)


def run(rig: Rig) -> Iterator[Figure]:
    source = rig.lab.new_dir() / "source"
    rig.stack.callback(source.unlink)
    with source.open("wb") as file:
        for _ in range(SIZE_MIB):
            file.write(os.urandom(MIB))
        os.fsync(file.fileno())
    for relay in None, rig.relay(DELAY_MS):
        yield from compare(rig, source, relay)
