"""A host that seems to have the other processor: qemu-user runs its worker."""

import platform
import shutil
import subprocess
from pathlib import Path

from .lab import SYSTEM_PATH, Lab, Unavailable

OTHER_MACHINE = "x86_64" if platform.machine() == "aarch64" else "aarch64"
_ELF_MACHINES = {"x86_64": r"\x3e\x00", "aarch64": r"\xb7\x00"}
# binfmt_misc belongs to a user namespace, so the handler is seen by nothing outside this one.
_NAMESPACE = ["unshare", "--user", "--map-root-user", "--mount"]
_MOUNT = "mount -t binfmt_misc none /proc/sys/fs/binfmt_misc"


def path_with_uname(lab: Lab, system: str) -> str:
    """A PATH whose `uname` prints that system."""
    folder = lab.new_dir()
    (folder / "uname").write_text(f"#!/bin/sh\necho '{system}'\n")
    (folder / "uname").chmod(0o755)
    return f"{folder}:{SYSTEM_PATH}"


def other_worker(lab: Lab) -> Path:
    worker = lab.dir / f"build/libexec/sandbox-broker/sandbox-worker-{OTHER_MACHINE}"
    if not worker.exists():
        raise Unavailable(f"this build has no {OTHER_MACHINE} worker: run `make deps DEPS=cross`")
    return worker


def emulator() -> str:
    path = shutil.which(f"qemu-{OTHER_MACHINE}", path=SYSTEM_PATH)
    if not path:
        raise Unavailable("qemu-user is not installed: run `make deps DEPS=qemu`")
    return path


def emulating_wrapper(lab: Lab) -> str:
    """For SshdOptions.wrapper: each login gets a namespace where the other worker can run."""
    account = lab.default_account
    probe = [*_NAMESPACE, "sh", "-c", _MOUNT]
    if subprocess.run(probe, capture_output=True, check=False, **account.popen_args()).returncode:
        raise Unavailable("a binfmt_misc of its own needs user namespaces and Linux 6.7")
    script = lab.new_dir() / "emulate"
    script.write_text(
        f"set -e\n{_MOUNT}\n"
        f"printf %s ':other:M:18:{_ELF_MACHINES[OTHER_MACHINE]}::{emulator()}:F' "
        ">/proc/sys/fs/binfmt_misc/register\n"
        f"exec unshare --map-user={account.uid} --map-group={account.gid} "
        'sh -c "$SSH_ORIGINAL_COMMAND"\n'
    )
    return f"exec {' '.join(_NAMESPACE)} sh {script}"
