"""a warm `exec true` in a container, beside `podman exec` in the same one (medians)"""

from collections.abc import Iterator
from contextlib import closing

from harness import Broker
from harness.containers import Engine

from .rig import Figure, Rig, median_ms, speedup


def run(rig: Rig) -> Iterator[Figure]:
    engine = rig.stack.enter_context(closing(Engine(rig.lab)))
    broker = rig.stack.enter_context(closing(Broker(rig.lab)))
    engine.adopt(broker, "podman")
    rig.stack.callback(engine.release, broker)
    api = broker.api()

    def call() -> None:
        assert api.call("exec", command="true")["exitCode"] == 0

    call()
    (container,) = engine.containers(broker)
    api_ms, podman_ms = median_ms(
        call, lambda: engine.podman("exec", container, "/bin/sh", "-c", "true"), rounds=30
    )
    yield speedup("container exec true, API", api_ms, podman_ms, at_least=20)
