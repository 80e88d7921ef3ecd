"""Runs the benchmarks and prints their table. Exits 1 if a target is missed."""

import importlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from harness import Lab, Unavailable

from .rig import Figure, Rig

VERDICTS = {True: "pass", False: "MISS", None: ""}


def print_table(figures: list[Figure]) -> None:
    rows = [("Work", "sandbox", "Peer", "Result", "Target", "")]
    rows += [(f.work, f.ours, f.peer, f.result, f.target, VERDICTS[f.met]) for f in figures]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def measure(name: str, rig: Rig) -> Iterator[Figure]:
    module = importlib.import_module(f"bench.bench_{name}")
    print(f"{name}: {module.__doc__}", flush=True)
    try:
        yield from module.run(rig)
    except Unavailable as reason:
        yield Figure(name, "", "", f"skipped: {reason}")


def main(names: list[str]) -> int:
    files = sorted(Path(__file__).parent.glob("bench_*.py"))
    known = [file.stem.removeprefix("bench_") for file in files]
    if unknown := [name for name in names if name not in known]:
        print(f"No benchmark {unknown[0]}. Choose from: {', '.join(known)}", file=sys.stderr)
        return 2

    figures: list[Figure] = []
    with closing(Lab()) as lab:
        for name in names or known:
            with ExitStack() as stack:
                for figure in measure(name, Rig(lab, stack)):
                    print(f"  {figure.work}: {figure.ours}, {figure.result}", flush=True)
                    figures.append(figure)
    print()
    print_table(figures)
    return 1 if any(figure.met is False for figure in figures) else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
