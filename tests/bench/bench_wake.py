"""the first `exec true` in a sleeping sandbox, beside a bare `bwrap true` (medians)"""

import shutil
import statistics
import subprocess
from collections.abc import Iterator

from .rig import Figure, Rig, time_ms

ROUNDS = 40
AT_MOST = 3


def run(rig: Rig) -> Iterator[Figure]:
    work = "waking a sandbox"
    bwrap = shutil.which("bwrap")
    if not bwrap:
        yield Figure(work, "", "", "skipped: no bubblewrap")
        return
    bare = [bwrap, "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc", "--dev", "/dev"]
    broker = rig.broker()
    broker.configure(isolation={"mode": "required"})
    api = broker.api()

    def call() -> None:
        assert api.call("exec", command="true")["exitCode"] == 0

    call()
    ours, peer = [], []
    for _ in range(ROUNDS):
        assert api.call("stop")["stopped"]
        ours.append(time_ms(call))
        peer.append(time_ms(lambda: subprocess.run([*bare, "true"], check=True)))
    ours_ms, peer_ms = statistics.median(ours), statistics.median(peer)
    ratio = ours_ms / peer_ms
    columns = f"{ours_ms:.2f} ms", f"{peer_ms:.2f} ms", f"{ratio:.1f}x as long"
    yield Figure(work, *columns, f"under {AT_MOST}x", ratio < AT_MOST)
