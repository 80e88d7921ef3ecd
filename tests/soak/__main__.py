"""Runs one soak. Exits 1 if the product breaks a promise."""

import argparse
import sys
from contextlib import ExitStack, closing

from harness import Lab, Unavailable

from .model import Violation
from .run import Soak


def main() -> int:
    parser = argparse.ArgumentParser(prog="soak", description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--calls", type=int, default=10_000, help="not counting checks and retries")
    options = parser.parse_args()
    try:
        with closing(Lab()) as lab, ExitStack() as stack:
            Soak(lab, stack, options.seed, options.calls).run()
    except Unavailable as reason:
        print(f"Cannot soak: {reason}. Run `sudo make soak`.", file=sys.stderr)
        return 2
    except Violation as violation:
        print(f"seed {options.seed} FAILED: {violation}")
        return 1
    print(f"seed {options.seed} passed")
    return 0


if __name__ == "__main__":
    sys.exit(main())
