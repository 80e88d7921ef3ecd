"""Lower inotify limits for chosen processes, and what those use of them."""

import ctypes
import os
import subprocess
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

from .lab import Account, Lab, Unavailable


def limited(lab: Lab, stack: ExitStack, name: str, value: int) -> Callable[..., None]:
    """Makes a user namespace with all ids and a lower limit, and returns the way into it."""
    lab.need_mounts("a user namespace with every account")
    argv = ["unshare", "--user", "sh", "-c", "echo; read line"]
    holder = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    stack.enter_context(holder)
    if not holder.stdout or not holder.stdout.readline():
        raise Unavailable("this machine allows no user namespace")
    for kind in ("uid", "gid"):
        Path(f"/proc/{holder.pid}/{kind}_map").write_text("0 0 65536")

    def enter(account: Account | None = None) -> None:
        with open(f"/proc/{holder.pid}/ns/user") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
        Path("/proc/sys/user", name).write_text(str(value))
        if account:
            os.setgroups([])
            os.setgid(account.gid)
            os.setuid(account.uid)

    return enter


def instances(pids: Iterable[int]) -> int:
    count = 0
    for pid in pids:
        with suppress(FileNotFoundError):
            for fd in Path(f"/proc/{pid}/fd").iterdir():
                with suppress(FileNotFoundError):  # closed since it was listed
                    count += os.readlink(fd) == "anon_inode:inotify"
    return count
