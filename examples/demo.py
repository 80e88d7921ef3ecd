"""`make demo`: fix a small project in a sandbox on a throwaway sshd."""

import shlex
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

from harness import Broker, Lab, Sshd

EXAMPLES = Path(__file__).resolve().parent
RUN_TESTS = ("exec", "--", "python3", "-B", "-m", "unittest")


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def show(broker: Broker, *args: str, status: int = 0, stdin: str | None = None) -> None:
    print(f"$ sandbox {shlex.join(args)}", flush=True)
    result = broker.run(*args, input=stdin, status=None, stderr=subprocess.STDOUT)
    print(result.out, end="", flush=True)
    if result.returncode != status:
        sys.exit(f"The demo failed: that command exited {result.returncode}, not {status}.")


def tour(broker: Broker) -> None:
    say("The first call seeds the sandbox with examples/durations. One of its tests fails.")
    show(broker, *RUN_TESTS, status=1)

    patch = (EXAMPLES / "durations.patch").read_text()
    say(f"Patch it there, with this on stdin:\n{patch.rstrip()}")
    show(broker, "apply-patch", stdin=patch)

    say("Now they pass.")
    show(broker, *RUN_TESTS)

    say("Where calls run, and which settings decide that.")
    show(broker, "explain")
    show(broker, "list")

    say("Start over. The next call seeds again from the local copy, which still has the bug.")
    show(broker, "recreate", "--all", "--force")
    show(broker, "exec", "--", "grep", "-n", "seconds = int", "durations.py")


def main() -> None:
    with closing(Lab()) as lab, closing(Sshd(lab)) as sshd, closing(Broker(lab)) as broker:
        say(f"A throwaway sshd stands in for the sandbox host: {sshd.target()}")
        broker.use_ssh(sshd)
        shutil.copytree(EXAMPLES / "durations", broker.workspace, dirs_exist_ok=True)
        tour(broker)
    say("Done. The sshd, the daemon and their files are gone.")


if __name__ == "__main__":
    main()
