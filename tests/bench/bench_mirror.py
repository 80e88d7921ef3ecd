"""mirror turns, beside rsync up, `ssh COMMAND` and rsync down over ControlMaster (medians)"""

import os
import random
import shlex
import statistics
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from filecmp import cmp
from functools import partial
from itertools import count
from pathlib import Path

from harness import Relay

from .rig import (
    DELAY_MS,
    KIB,
    MIB,
    Figure,
    Rig,
    median_ms,
    round_trips,
    scaled,
    speedup,
    time_ms,
    under,
)
from .usage import daemon_of, peak_mib

FOLDERS = scaled(1000)
FEW_FOLDERS = 10
FILES_PER_FOLDER = 100
SIZE_COSTS_AT_MOST = 1.5
BIG_MIB = scaled(256)
SEED_SECONDS = 600

serial = count()


class Pair(ABC):
    """Ours or rsync's: a local folder and its copy on the host."""

    local: Path
    remote: Path

    @abstractmethod
    def turn(self, command: str) -> None:
        """Run the command in the copy, with changes carried there before and back after."""

    def change(self, here: str = "", there: str = "") -> None:
        """A turn in which the named files grow, locally and on the host. Both must arrive."""
        line = f"change {next(serial)}\n"
        if here:
            with (self.local / here).open("a") as file:
                file.write(line)
        self.turn(f"printf '{line}' >> {there}" if there else "true")
        for folder, name in (self.remote, here), (self.local, there):
            assert not name or (folder / name).read_text().endswith(line), f"{name} is stale"


class Mirror(Pair):
    def __init__(self, rig: Rig, fill: Callable[[Path], None], relay: Relay | None = None) -> None:
        self.broker = rig.broker(relay)
        self.broker.configure(workspaceMode="mirror")
        self.local = self.broker.workspace
        fill(self.local)
        self.api = self.broker.api()
        self.turn("true")
        self.remote = self.broker.remote_workspace()

    def turn(self, command: str) -> None:
        result = self.api.start("exec", command=command).result(SEED_SECONDS)
        assert result["exitCode"] == 0, result

    def peak_memory(self, work: str) -> Figure:
        return under(f"daemon's peak, {work}", peak_mib(daemon_of(self.broker)), 64)


class Rsync(Pair):
    def __init__(self, rig: Rig, local: Path, relay: Relay | None = None) -> None:
        self.local = local
        self.remote = rig.lab.new_dir()
        *self.ssh, self.host = rig.control_master(relay)
        subprocess.run(["cp", "-a", f"{local}/.", self.remote], check=True)
        rig.lab.default_account.adopt(self.remote)

    def turn(self, command: str) -> None:
        rsync = ["rsync", "-rlpt", "--delete", "--modify-window=-1", "-e", shlex.join(self.ssh)]
        ends = [f"{self.local}/", f"{self.host}:{self.remote}/"]
        run = [*self.ssh, self.host, f"cd {self.remote} && {command}"]
        for argv in [*rsync, *ends], run, [*rsync, *reversed(ends)]:
            subprocess.run(argv, stdin=subprocess.DEVNULL, check=True)


def median_of(action: Callable[[], None], rounds: int) -> float:
    """In milliseconds. The two sides cannot take turns here, as they share the local folder."""
    return statistics.median(time_ms(action) for _ in range(rounds))


def fill_tree(root: Path, folders: int = FOLDERS) -> None:
    for folder in range(folders):
        os.mkdir(f"{root}/{folder}")
        for name in range(FILES_PER_FOLDER):
            fd = os.open(f"{root}/{folder}/{name}", os.O_WRONLY | os.O_CREAT, 0o644)
            os.write(fd, b"file %d of folder %d\n" % (name, folder))
            os.close(fd)


def many_files(rig: Rig) -> Iterator[Figure]:
    ours = Mirror(rig, fill_tree)
    files = f"{FOLDERS * FILES_PER_FOLDER:,} files"
    changes = {
        "no change": ("", ""),
        "1 local change": ("0/0", ""),
        "1 sandbox change": ("", "0/1"),
    }
    small = Mirror(rig, partial(fill_tree, folders=FEW_FOLDERS))
    os.sync()  # or a turn's own flush would wait for the trees just made
    medians = [
        median_ms(partial(ours.change, *names), partial(small.change, *names), rounds=100)
        for names in changes.values()
    ]
    memory = ours.peak_memory(files)
    peer = Rsync(rig, ours.local)
    for (work, names), (ours_ms, small_ms) in zip(changes.items(), medians, strict=True):
        peer_ms = median_of(partial(peer.change, *names), 3)
        yield speedup(f"turn, {files}, {work}", ours_ms, peer_ms, at_least=100)
        yield Figure(
            f"the same, beside {FEW_FOLDERS * FILES_PER_FOLDER:,} files",
            f"{ours_ms:.2f} ms",
            f"{small_ms:.2f} ms",
            f"{ours_ms / small_ms:.2f}x as long",
            f"within {SIZE_COSTS_AT_MOST}x",
            ours_ms <= small_ms * SIZE_COSTS_AT_MOST,
        )
    yield memory


def far_away(rig: Rig) -> Iterator[Figure]:
    relay = rig.relay(DELAY_MS)
    ours = Mirror(rig, partial(fill_tree, folders=1), relay)
    ours_ms = median_of(partial(ours.change, "0/0", "0/1"), 15)
    peer_ms = median_of(partial(Rsync(rig, ours.local, relay).change, "0/0", "0/1"), 3)
    yield round_trips("turn, a change each way", ours_ms, peer_ms, at_most=1)


def fill_big(root: Path) -> None:
    """With bytes that do not compress, so that only a delta can save any."""
    source = random.Random(1)
    with (root / "big").open("wb") as file:
        for _ in range(BIG_MIB):
            file.write(source.randbytes(MIB))


def bytes_for_edit(pair: Pair, relay: Relay, local: bool) -> int:
    """All that crosses the link, both ways and with SSH's own overhead."""
    block = random.Random(next(serial)).randrange(BIG_MIB * KIB)
    edit = f"dd if=/dev/urandom of=big bs=1024 count=1 seek={block} conv=notrunc status=none"
    before = relay.bytes_up + relay.bytes_down
    if local:
        subprocess.run(edit.split(), cwd=pair.local, check=True)
    pair.turn("true" if local else edit)
    assert cmp(pair.local / "big", pair.remote / "big", shallow=False), "the edit did not arrive"
    return relay.bytes_up + relay.bytes_down - before


def big_file(rig: Rig) -> Iterator[Figure]:
    relay = rig.relay(0)
    ours = Mirror(rig, fill_big, relay)
    sides = {"local": True, "sandbox": False}
    ours_bytes = [bytes_for_edit(ours, relay, local) for local in sides.values()]
    memory = ours.peak_memory(f"a {BIG_MIB} MiB file")
    peer = Rsync(rig, ours.local, relay)
    for (side, local), sent in zip(sides.items(), ours_bytes, strict=True):
        peer_sent = bytes_for_edit(peer, relay, local)
        yield Figure(
            f"1 KiB {side} change in {BIG_MIB} MiB",
            f"{sent / KIB:.0f} KiB",
            f"{peer_sent / KIB:.0f} KiB",
            f"{sent / peer_sent:.2f}x the bytes",
            "under 1 MiB",
            sent < MIB,
        )
    yield memory


def run(rig: Rig) -> Iterator[Figure]:
    for part in far_away, big_file, many_files:
        yield from part(rig)
