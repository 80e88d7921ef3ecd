"""seeds of 10,000 files: the first beside `tar | ssh` and a sync (medians), and the next's bytes"""

import os
import random
import shlex
import shutil
import statistics
import subprocess
import time
import uuid
from collections.abc import Iterator

from harness import Api, Broker, Relay
from harness.sources import commit_all, source_tree

from .rig import Figure, Rig, speedup

FILES = 10_000
ROUNDS = 5
MOST_PERCENT = 5


def seed(api: Api) -> None:
    assert api.call("exec", command="true", session=uuid.uuid4().hex)["exitCode"] == 0


def new_broker(rig: Rig, relay: Relay | None) -> Broker:
    broker = rig.broker(relay)
    broker.configure(scope="session", workspaceAccess="rw")
    # The login and the worker's upload are no part of a seed.
    seed(broker.api())
    broker.put(source_tree(FILES))
    return broker


def first_seed(rig: Rig, work: str, relay: Relay | None) -> Figure:
    """Both have their connection open. Ours includes the jail's start and a command."""
    broker = new_broker(rig, relay)
    api, ssh = broker.api(), rig.control_master(relay)

    def ours() -> None:
        # Nothing is reused from another owner's sandboxes.
        broker.configure(owner=uuid.uuid4().hex)
        seed(api)

    def peer() -> None:
        target = shlex.quote(str(rig.lab.new_dir(broker.login)))
        unpack = f"tar -xf - -C {target} && sync -f {target}"
        pack = ["tar", "-cf", "-", "-C", str(broker.workspace), "."]
        with subprocess.Popen(pack, stdout=subprocess.PIPE) as tar:
            subprocess.run([*ssh, unpack], stdin=tar.stdout, check=True)

    samples: list[list[float]] = [[], []]
    for _ in range(ROUNDS):
        for action, times in zip((ours, peer), samples, strict=True):
            os.sync()
            start = time.perf_counter()
            action()
            times.append((time.perf_counter() - start) * 1000)
    ours_ms, peer_ms = (statistics.median(times) for times in samples)
    return speedup(work, ours_ms, peer_ms, at_least=1)


def later_seeds(rig: Rig, mode: str) -> Iterator[Figure]:
    relay = rig.relay(0)
    broker = new_broker(rig, relay)
    broker.configure(workspaceMode=mode, owner="measured")
    commit_all(broker.workspace)
    api = broker.api()

    def cost() -> int:
        before = relay.bytes_up + relay.bytes_down
        seed(api)
        return relay.bytes_up + relay.bytes_down - before

    first = cost()

    def compare(work: str) -> Figure:
        later = cost()
        percent = 100 * later / first
        columns = f"{later:,} B", f"{first:,} B", f"{percent:.2f}% of the first"
        return Figure(f"{work}, {mode}", *columns, f"under {MOST_PERCENT}%", percent < MOST_PERCENT)

    yield compare("another session's seed of a repository")
    for path in random.Random(1).sample(sorted(broker.workspace.glob("src/*/*")), 5):
        path.write_text("/* edited */\n" + path.read_text())
    yield compare("the same after 5 edits")
    commit_all(broker.workspace)
    yield compare("the same after their commit")


def run(rig: Rig) -> Iterator[Figure]:
    yield first_seed(rig, "a first seed, loopback", None)
    yield first_seed(rig, "a first seed at 40 ms", rig.relay(40))
    if not shutil.which("git"):
        yield Figure("another session's seed of a repository", "", "", "skipped: no git")
        return
    for mode in "remote", "mirror":
        yield from later_seeds(rig, mode)
