"""Converts between seconds and text such as "1h30m"."""

import re
import sys

UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}


def parse(text: str) -> int:
    if not re.fullmatch(r"(\d+[dhms])+", text):
        raise ValueError(f"not a duration: {text!r}")
    seconds = 0
    for count, unit in re.findall(r"(\d+)([dhms])", text):
        seconds = int(count) * UNITS[unit]
    return seconds


def describe(seconds: int) -> str:
    parts = []
    for unit, size in UNITS.items():
        count, seconds = divmod(seconds, size)
        if count:
            parts.append(f"{count}{unit}")
    return "".join(parts) or "0s"


if __name__ == "__main__":
    print(describe(sum(map(parse, sys.argv[1:]))))
