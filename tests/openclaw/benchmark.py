"""The same tool calls through the real OpenClaw, on the plugin and on its own ssh backend.

A call is timed at the scripted model, from asking for it to the request that brings its result.
"""

import statistics
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path

from real_openclaw import PLUGIN, install_plugin, is_cut_off, run_turn
from scripted_model import Json, Script, ScriptedModel

from bench.__main__ import print_table
from bench.rig import Figure, Rig, speedup
from harness import Lab

DELAYS_MS = (0, 40)
# A round on OpenClaw's own backend is some 150 logins, which take over a minute at 40 ms.
ROUNDS = {PLUGIN: 5, "ssh": 1}
FILLER = "sixteen bytes..\n" * 255


@dataclass(frozen=True)
class Sample:
    ms: float
    logins: int


def calls(number: int) -> Iterator[tuple[str, Json, str]]:
    """One round: each tool, its arguments, and text that its result must hold."""
    path = f"file{number}.txt"
    patch = f"*** Begin Patch\n*** Update File: {path}\n@@\n-second\n+third\n*** End Patch"
    yield "write", {"path": path, "content": f"first\n{FILLER}"}, "Successfully wrote"
    edits = [{"oldText": "first", "newText": "second"}]
    yield "edit", {"path": path, "edits": edits}, "Successfully replaced"
    yield "apply_patch", {"input": patch}, "Success. Updated"
    yield "read", {"path": path}, "third"
    yield "exec", {"command": f"head -n 1 {path}"}, "third"


def measure(rig: Rig, plugin: Path, backend: str, delay_ms: int) -> dict[str, list[Sample]]:
    """One turn of a new OpenClaw in a new sandbox."""
    samples: dict[str, list[Sample]] = defaultdict(list)

    def mark() -> Sample:
        return Sample(logins=rig.sshd.logins(), ms=time.perf_counter() * 1000)

    def record(work: str, start: Sample) -> None:
        ms = time.perf_counter() * 1000 - start.ms
        samples[work].append(Sample(ms, rig.sshd.logins() - start.logins))

    def timed(work: str, tool: str, arguments: Json, expected: str) -> Script:
        start = mark()
        said = yield tool, arguments
        record(work, start)
        assert expected in said, f"{tool} failed on {backend}: {said}"

    def script() -> Script:
        yield from timed("first exec", "exec", {"command": "cat seeded.txt"}, "from the gateway")
        # The plugin connects and seeds before the model is asked, and OpenClaw in the first call.
        record("launch to first result", launch)
        for number in range(ROUNDS[backend]):
            for tool, arguments, expected in calls(number):
                yield from timed(tool, tool, arguments, expected)
            # This never reaches a backend, so it shows OpenClaw's own share of a call.
            yield from timed("process list", "process", {"action": "list"}, "No running")

    broker = rig.broker(rig.relay(delay_ms) if delay_ms else None)
    broker.put({"seeded.txt": "from the gateway\n"})
    launch = mark()
    run_turn(broker, plugin, ScriptedModel(script()), backend)
    return samples


def median(samples: list[Sample]) -> Sample:
    logins = statistics.median_low(sample.logins for sample in samples)
    return Sample(statistics.median(sample.ms for sample in samples), logins)


def compare(rig: Rig, plugin: Path, delay_ms: int) -> Iterator[Figure]:
    place = f"at {delay_ms} ms" if delay_ms else "on loopback"
    print(f"OpenClaw {place}: the plugin, then its own ssh backend", flush=True)
    ours, peer = (measure(rig, plugin, backend, delay_ms) for backend in (PLUGIN, "ssh"))
    for work in ours:
        our, their = median(ours[work]), median(peer[work])
        figure = speedup(f"{work} {place}", our.ms, their.ms)
        yield replace(figure, result=f"{figure.result}; logins {our.logins} to {their.logins}")


def main() -> None:
    if not is_cut_off():
        sys.exit("This needs a network of its own: run `make bench-openclaw`.")
    with closing(Lab()) as lab, ExitStack() as stack:
        rig, plugin = Rig(lab, stack), install_plugin(lab)
        figures = [row for delay_ms in DELAYS_MS for row in compare(rig, plugin, delay_ms)]
    print()
    print_table(figures)


if __name__ == "__main__":
    main()
