"""Waiting for something to happen, with a deadline that only a fault reaches."""

import fcntl
import os
import select
import time
from collections.abc import Callable
from pathlib import Path
from typing import IO, TypeVar

PATIENCE = 30.0
"""Seconds after which any wait fails."""

T = TypeVar("T")


def wait_for(condition: Callable[[], T | None], what: str = "", timeout: float = PATIENCE) -> T:
    """Return the condition's first true value."""
    deadline = time.monotonic() + timeout
    pause = 0.001
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.05)
    return value


def wait_for_exit(pid: int, timeout: float = PATIENCE) -> None:
    """Wait for any process to end, child or not."""
    try:
        handle = os.pidfd_open(pid)
    except ProcessLookupError:
        return
    try:
        if not select.select([handle], [], [], timeout)[0]:
            raise TimeoutError(f"process {pid} still runs after {timeout} s")
    finally:
        os.close(handle)


def read_until(pipe: IO[bytes], marker: bytes, timeout: float = PATIENCE) -> bytes:
    """Read from a pipe, past its buffer, until the marker has come. Return all that was read."""
    deadline = time.monotonic() + timeout
    seen = b""
    while marker not in seen:
        if not select.select([pipe], [], [], max(0, deadline - time.monotonic()))[0]:
            raise TimeoutError(f"waited {timeout} s for {marker!r}; got {seen[-500:]!r}")
        chunk = os.read(pipe.fileno(), 65536)
        if not chunk:
            raise EOFError(f"output ended before {marker!r}; got {seen[-500:]!r}")
        seen += chunk
    return seen


def is_locked(path: Path) -> bool:
    """Whether some process holds an exclusive flock on the file."""
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except FileNotFoundError:
        pass
    return False
