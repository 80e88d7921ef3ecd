"""Private mount namespaces, which let tests have their own accounts and file systems."""

import ctypes
import os
from pathlib import Path

_CLONE_NEWNS = 0x20000
_MNT_DETACH = 0x2
_MS_NOEXEC, _MS_REMOUNT, _MS_BIND, _MS_REC, _MS_PRIVATE = 0x8, 0x20, 0x1000, 0x4000, 0x40000

_libc = ctypes.CDLL(None, use_errno=True)


def _check(status: int, what: str) -> None:
    if status != 0:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code), what)


def _mount(
    source: Path | str, target: Path | str, flags: int, kind: str = "", data: str = ""
) -> None:
    paths = os.fsencode(source), os.fsencode(target)
    _check(_libc.mount(*paths, kind.encode(), ctypes.c_ulong(flags), data.encode()), str(target))


def go_private() -> None:
    """From here on, only this thread and what it starts see the mounts that they make."""
    _check(_libc.unshare(_CLONE_NEWNS), "unshare")
    _mount("none", "/", _MS_REC | _MS_PRIVATE)


def bind(source: Path | str, target: Path | str, recursive: bool = False) -> None:
    _mount(source, target, _MS_BIND | (_MS_REC if recursive else 0))


def forbid_exec(folder: Path | str) -> None:
    bind(folder, folder)
    _mount("none", folder, _MS_REMOUNT | _MS_BIND | _MS_NOEXEC)


def tmpfs(folder: Path | str, options: str) -> None:
    _mount("tmpfs", folder, 0, "tmpfs", options)


def remount(folder: Path | str, options: str) -> None:
    _mount("none", folder, _MS_REMOUNT, data=options)


def detach(target: Path | str) -> None:
    _check(_libc.umount2(os.fsencode(target), _MNT_DETACH), str(target))
