"""A TCP relay on loopback that stands in for a slow or failing network."""

import queue
import socket
import threading
import time
from collections.abc import Callable
from contextlib import suppress


class Relay:
    """Forwards `port` to a loopback port. `delay_ms` is added to each round trip, half each way.

    `bytes_up` (towards the server), `bytes_down` and `connections` count from the start.
    """

    def __init__(self, server_port: int, delay_ms: float = 0) -> None:
        self.delay_ms = delay_ms
        self.connections = 0
        self._bytes = {"up": 0, "down": 0}
        self._cut_at: int | None = None
        self._freeze_at: int | None = None
        self._before_cut: Callable[[], None] = lambda: None
        self._server_port = server_port
        self._sockets: list[socket.socket] = []
        self._lock = threading.RLock()
        self._flowing = {"up": threading.Event(), "down": threading.Event()}
        self.thaw()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, daemon=True).start()

    @property
    def bytes_up(self) -> int:
        return self._bytes["up"]

    @property
    def bytes_down(self) -> int:
        return self._bytes["down"]

    def cut(self) -> None:
        """Drop the open connections. New ones are still accepted."""
        with self._lock:
            for end in self._sockets:
                with suppress(OSError):
                    end.shutdown(socket.SHUT_RDWR)
            self._sockets.clear()

    def cut_after(self, count: int, first: Callable[[], None] = lambda: None) -> None:
        """Cut once, in place of passing on more than this many further bytes, both ways summed.

        `first` is called just before.
        """
        with self._lock:
            self._before_cut = first
            self._cut_at = self.bytes_up + self.bytes_down + count

    def freeze(self) -> None:
        """Pass nothing on, and tell neither side, until thaw()."""
        for flowing in self._flowing.values():
            flowing.clear()

    def freeze_at(self, bytes_up: int) -> None:
        """Freeze once, as soon as so many bytes in all have gone towards the server."""
        self._freeze_at = bytes_up

    def mute_client(self) -> None:
        """As freeze(), but only towards the server."""
        self._flowing["up"].clear()

    def thaw(self) -> None:
        for flowing in self._flowing.values():
            flowing.set()

    def close(self) -> None:
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()
        self.thaw()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        address = ("127.0.0.1", self._server_port)
        with suppress(OSError), client, socket.create_connection(address) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with self._lock:
                self.connections += 1
                self._sockets += [client, server]
            down = threading.Thread(target=self._carry, args=(server, client, "down"), daemon=True)
            down.start()
            self._carry(client, server, "up")
            down.join()

    def _carry(self, source: socket.socket, sink: socket.socket, direction: str) -> None:
        in_flight: queue.Queue[tuple[float, bytes]] = queue.Queue(maxsize=1024)
        threading.Thread(target=self._receive, args=(source, in_flight), daemon=True).start()
        while True:
            due, data = in_flight.get()
            if (pause := due - time.monotonic()) > 0:
                time.sleep(pause)
            self._flowing[direction].wait()
            with suppress(OSError):
                if data:
                    self._send(sink, data, direction)
                else:
                    sink.shutdown(socket.SHUT_WR)
            if not data:
                return

    def _receive(self, source: socket.socket, in_flight: queue.Queue[tuple[float, bytes]]) -> None:
        with suppress(OSError):
            while data := source.recv(262144):
                in_flight.put((time.monotonic() + self.delay_ms / 2000, data))
        in_flight.put((0, b""))

    def _send(self, sink: socket.socket, data: bytes, direction: str) -> None:
        with self._lock:
            total = self.bytes_up + self.bytes_down
            room = len(data) if self._cut_at is None else self._cut_at - total
            cutting = room < len(data)
            if cutting:
                data, self._cut_at = data[:room], None
            upward = len(data) if direction == "up" else 0
            if self._freeze_at is not None and self.bytes_up + upward >= self._freeze_at:
                self._freeze_at = None
                self.freeze()
            self._bytes[direction] += len(data)
        sink.sendall(data)
        if cutting:
            self._before_cut()
            self.cut()
