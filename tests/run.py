"""Runs the cmocka programs and the end-to-end tests, and counts their cases together."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from xml.etree import ElementTree

UNIT_TIMEOUT_SECONDS = 300
TAP_CASE = re.compile(r"(not )?ok \d+ (# SKIP|-) (.*)")


@dataclass
class Tally:
    passed: int = 0
    failures: list[str] = field(default_factory=list)
    skip_reasons: list[str] = field(default_factory=list)


def count_tap(program: str, output: str, status: int) -> Tally:
    """A skip's reason is the last line that its case printed."""
    tally = Tally()
    printed = ""
    for line in output.splitlines():
        case = TAP_CASE.match(line)
        if not case:
            printed = "" if line.startswith(("#", "1..")) else line
            continue
        if case[2] == "# SKIP":
            tally.skip_reasons.append(printed or f"{program}: {case[3]}")
        elif case[1]:
            tally.failures.append(f"{program}: {case[3]}")
        else:
            tally.passed += 1
        printed = ""
    planned = sum(map(int, re.findall(r"^1\.\.(\d+)$", output, re.MULTILINE)))
    ran = tally.passed + len(tally.skip_reasons)
    if not tally.failures and (status != 0 or ran == 0 or ran < planned):
        tally.failures.append(f"{program}: exit status {status} after {ran} of {planned} cases")
    return tally


def run_unit(program: str) -> Tally:
    process = subprocess.run(
        ["timeout", "--kill-after=5", str(UNIT_TIMEOUT_SECONDS), program],
        env={**os.environ, "CMOCKA_MESSAGE_OUTPUT": "TAP"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        check=False,
    )
    output = process.stdout.decode(errors="replace")
    tally = count_tap(program, output, process.returncode)
    verdict = f"FAILED\n{output}" if tally.failures else f"{tally.passed} ok"
    print(f"{program}: {verdict}\n", end="", flush=True)
    return tally


def root_prefix() -> list[str]:
    """Only root can play several accounts. Without it, the tests that need them skip."""
    if os.geteuid() == 0 or not shutil.which("sudo"):
        return []
    if subprocess.run(["sudo", "-n", "true"], capture_output=True, check=False).returncode != 0:
        print("sudo wants a password, so some tests will skip. Run `sudo -v` first to have them.")
        return []
    print("Using sudo, to test as several accounts in a private mount namespace.")
    return ["sudo", "-n", "env", f"SANDBOX_BUILD={os.environ.get('SANDBOX_BUILD', 'build')}"]


def count_junit(report: Path) -> Tally:
    tally = Tally()
    for case in ElementTree.parse(report).iter("testcase"):
        skip = case.find("skipped")
        if case.find("failure") is not None or case.find("error") is not None:
            tally.failures.append(f"{case.get('classname')}: {case.get('name')}")
        elif skip is not None:
            tally.skip_reasons.append(skip.get("message", ""))
        else:
            tally.passed += 1
    return tally


def run_end_to_end(jobs: int) -> Tally:
    with tempfile.TemporaryDirectory() as folder:
        report = Path(folder, "report.xml")
        argv = [*root_prefix(), sys.executable, "-B", "-m", "pytest", "-q", "-rN", f"-n{jobs}"]
        sys.stdout.flush()
        status = subprocess.run([*argv, f"--junitxml={report}"], check=False).returncode
        tally = count_junit(report) if report.exists() else Tally()
    if status != 0 and not tally.failures:
        tally.failures.append(f"pytest: exit status {status}")
    return tally


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("programs", nargs="*", help="cmocka programs")
    args = parser.parse_args()

    with ThreadPoolExecutor(args.jobs) as pool:
        tallies = list(pool.map(run_unit, args.programs))
    # End-to-end tests spend much of their time waiting.
    tallies.append(run_end_to_end(min(2 * args.jobs, 16)))

    failures = [name for tally in tallies for name in tally.failures]
    skips = Counter(reason for tally in tallies for reason in tally.skip_reasons)
    print()
    for reason, count in skips.most_common():
        print(f"SKIPPED {count}: {reason}")
    for name in failures:
        print(f"FAILED {name}")
    passed = sum(tally.passed for tally in tallies)
    print(f"{passed} passed, {len(failures)} failed, {skips.total()} skipped")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
