"""the seed of a 10,000-file repository with `git.history: head`, beside `none` (medians)"""

import os
import random
import shutil
import statistics
import subprocess
import time
import uuid
from collections.abc import Iterator

from harness import Api, Broker

from .rig import Figure, Rig

FILES = 10_000
ROUNDS = 5
AT_MOST = 2


def compare(work: str, broker: Broker, api: Api) -> Figure:
    times: dict[str, list[float]] = {"head": [], "none": []}
    for _ in range(ROUNDS):
        for history, samples in times.items():
            broker.configure(scope="session", workspaceAccess="rw", git={"history": history})
            # Nothing is reused from another owner's sandboxes.
            broker.configure(owner=uuid.uuid4().hex)
            start = time.perf_counter()
            result = api.call("exec", command="test -d .git", session=uuid.uuid4().hex)
            samples.append((time.perf_counter() - start) * 1000)
            assert result["exitCode"] == (history == "none")
    ours_ms, peer_ms = statistics.median(times["head"]), statistics.median(times["none"])
    ratio = ours_ms / peer_ms
    columns = f"{ours_ms:.0f} ms", f"{peer_ms:.0f} ms", f"{ratio:.1f}x as long"
    return Figure(work, *columns, f"at most {AT_MOST}x", ratio <= AT_MOST)


def run(rig: Rig) -> Iterator[Figure]:
    if not shutil.which("git"):
        yield Figure("a seed with git history", "", "", "skipped: no git")
        return
    broker = rig.broker()
    chance = random.Random(1)
    words = [chance.randbytes(4).hex() for _ in range(2000)]
    broker.put({f"d{i % 200}/f{i}": " ".join(chance.choices(words, k=400)) for i in range(FILES)})
    git = ["git", "-c", "user.name=B", "-c", "user.email=b@example.com", "-c", "gc.auto=0"]
    api = broker.api()
    for objects, steps in ("loose", ["init -q", "add .", "commit -qm all"]), ("packed", ["gc -q"]):
        for step in steps:
            subprocess.run([*git, *step.split()], cwd=broker.workspace, check=True)
        os.sync()
        yield compare(f"a seed with git history, {objects} objects", broker, api)
