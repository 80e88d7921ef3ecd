"""a warm `exec true` on loopback, beside `ssh true` over ControlMaster (medians)"""

import subprocess
from collections.abc import Iterator

from .rig import Figure, Rig, median_ms, speedup


def run(rig: Rig) -> Iterator[Figure]:
    broker = rig.broker()
    api = broker.api()
    ssh = rig.control_master()

    def call() -> None:
        assert api.call("exec", command="true")["exitCode"] == 0

    def spawn(*argv: str) -> None:
        subprocess.run(argv, env=broker.env, stdin=subprocess.DEVNULL, check=True)

    api_ms, cli_ms, ssh_ms = median_ms(
        call,
        lambda: spawn(str(rig.lab.program), "exec", "--", "true"),
        lambda: spawn(*ssh, "true"),
        rounds=200,
    )
    yield speedup("exec true, API", api_ms, ssh_ms, at_least=4)
    yield speedup("exec true, CLI", cli_ms, ssh_ms, at_least=2)
