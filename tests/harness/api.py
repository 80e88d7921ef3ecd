"""A JSON-RPC client for the broker's API. Use each connection from one thread."""

import itertools
import json
import select
import socket
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .waiting import PATIENCE

Json = dict[str, Any]


class ApiError(Exception):
    def __init__(self, error: Json) -> None:
        super().__init__(json.dumps(error))
        self.code: int = error["code"]
        self.message: str = error["message"]
        self.data: Json = error.get("data", {})
        self.kind: str | None = self.data.get("kind")
        self.hint: str | None = self.data.get("hint")
        self.config_key: str | None = self.data.get("configKey")


@dataclass(frozen=True)
class Call:
    """A request that has been sent."""

    api: "Api"
    id: int

    def result(self, timeout: float = PATIENCE) -> Json:
        """Wait for the answer. An error is raised as ApiError."""
        answer = self.api.answer(self.id, timeout)
        if "error" in answer:
            raise ApiError(answer["error"])
        result: Json = answer["result"]
        return result

    def error(self) -> ApiError:
        """Wait for the answer, which must be an error."""
        answer = self.api.answer(self.id)
        assert "error" in answer, f"the call succeeded: {answer}"
        return ApiError(answer["error"])


class Api:
    """`notifications` holds those that have arrived, and `answers` those not yet asked for."""

    def __init__(
        self,
        connection: socket.socket,
        before_call: Callable[[], None],
        process: subprocess.Popen[bytes] | None = None,
    ) -> None:
        self.socket = connection
        self.process = process
        self.notifications: list[Json] = []
        self.answers: list[Json] = []
        self._before_call = before_call
        self._ids = itertools.count(1)
        self._unread = bytearray()
        self._ended = False

    def call(self, method: str, /, **params: object) -> Json:
        return self.start(method, **params).result()

    def error(self, method: str, /, **params: object) -> ApiError:
        return self.start(method, **params).error()

    def start(self, method: str, /, **params: object) -> Call:
        """Send a request without waiting for its answer."""
        self._before_call()
        call = Call(self, next(self._ids))
        request = {"jsonrpc": "2.0", "id": call.id, "method": method, "params": params}
        self.send_raw(json.dumps(request).encode() + b"\n")
        return call

    def send_raw(self, data: bytes) -> None:
        """Send any bytes, reading meanwhile so that neither side can block the other."""
        rest = memoryview(data)
        while rest:
            try:
                rest = rest[self.socket.send(rest, socket.MSG_DONTWAIT) :]
            except BlockingIOError:
                readable, writable, _ = select.select([self.socket], [self.socket], [], PATIENCE)
                if not writable:
                    self._receive(time.monotonic() + (PATIENCE if readable else 0))

    def answer(self, request_id: object, timeout: float = PATIENCE) -> Json:
        """Wait for the whole answer with this id, which may be None."""
        return self._take(self.answers, "id", request_id, timeout)

    def notification(self, method: str, timeout: float = PATIENCE) -> Json:
        """Wait for the next notification of a kind, and return its params."""
        params: Json = self._take(self.notifications, "method", method, timeout)["params"]
        return params

    def close_sending(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def wait_closed(self) -> None:
        """Read until the other side closes the connection."""
        deadline = time.monotonic() + PATIENCE
        while not self._ended:
            self._receive(deadline)

    def close(self) -> None:
        self.socket.close()

    def _take(self, messages: list[Json], key: str, value: object, timeout: float) -> Json:
        deadline = time.monotonic() + timeout
        while True:
            for index, message in enumerate(messages):
                if message[key] == value:
                    return messages.pop(index)
            if self._ended:
                raise EOFError(f"closed before a message with {key} {value!r}; got {self.answers}")
            self._receive(deadline)

    def _receive(self, deadline: float) -> None:
        if not select.select([self.socket], [], [], max(0, deadline - time.monotonic()))[0]:
            raise TimeoutError("the broker does not answer")
        try:
            chunk = self.socket.recv(65536)
        except ConnectionResetError:
            chunk = b""
        self._ended = not chunk
        self._unread += chunk
        if b"\n" in chunk:
            *lines, self._unread = self._unread.split(b"\n")
            for line in lines:
                message = json.loads(line.decode())
                assert message["jsonrpc"] == "2.0"
                (self.notifications if "method" in message else self.answers).append(message)
