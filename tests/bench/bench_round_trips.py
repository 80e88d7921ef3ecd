"""small calls through a 40 ms delay relay, beside `ssh` over ControlMaster (medians)"""

import subprocess
from collections.abc import Iterator
from functools import partial

from .rig import Figure, Rig, median_ms

DELAY_MS = 40
CONTENT = "sixteen bytes..\n" * 256


def run(rig: Rig) -> Iterator[Figure]:
    relay = rig.relay(DELAY_MS)
    api = rig.broker(relay).api()
    ssh = rig.control_master(relay)

    def call(method: str, field: str, expected: object, **params: str) -> None:
        assert api.call(method, **params)[field] == expected

    def peer(command: str, stdin: str = "") -> None:
        subprocess.run([*ssh, command], input=stdin.encode(), stdout=subprocess.PIPE, check=True)

    pairs = {
        "exec true": (
            partial(call, "exec", "exitCode", 0, command="true"),
            partial(peer, "true"),
        ),
        "write 4 KiB": (
            partial(call, "write", "bytes", len(CONTENT), path="file", content=CONTENT),
            partial(peer, "cat > file", CONTENT),
        ),
        "read 4 KiB": (
            partial(call, "read", "content", CONTENT, path="file"),
            partial(peer, "cat file"),
        ),
    }
    for work, pair in pairs.items():
        ours_ms, peer_ms = median_ms(*pair, rounds=15)
        trips = ours_ms / DELAY_MS
        yield Figure(
            f"{work} at {DELAY_MS} ms",
            f"{ours_ms:.2f} ms",
            f"{peer_ms:.2f} ms",
            f"{trips:.2f} round trips",
            "1",
            round(trips) == 1,
        )
