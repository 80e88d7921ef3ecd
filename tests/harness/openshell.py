"""A stand-in for OpenShell: its CLI and gateway, in front of a real sshd for each connection.

As in OpenShell, the server is reached only through a ProxyCommand, takes `none` auth, has a new
host key at each start, runs commands by a noisy `bash -lc`, and offers no signals, env or sftp.
Each sandbox has its own /sandbox (the account's home), /agent and /tmp. It enforces no policy.
"""

import json
import os
import shutil
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from . import mounts
from .lab import SYSTEM_PATH, Lab, remove_tree
from .processes import end_trees, pids_rooted_at
from .sshd import make_key

Answer = tuple[int, str, str]

IMAGE_FILES = {
    ".profile": 'echo "Welcome"; echo "to OpenShell" >&2; printf "no line end"\n'
    "PATH=/sandbox/.venv/bin:$PATH\n",
    ".bashrc": "# from the image\n",
    ".venv/bin/image-tool": "#!/bin/sh\necho from the image\n",
}
OWN_FOLDER = ".sandbox-tmp-broker"
VARIABLES = {
    "OPENSHELL_SANDBOX": "1",
    "HTTPS_PROXY": "http://proxy.invalid:3128",
    "SSL_CERT_FILE": "/etc/openshell-tls/ca-bundle.pem",
    "PROVIDER_API_KEY": "openshell:resolve:env:PROVIDER_API_KEY",
}
_SHARED_FOLDERS = ("usr", "bin", "sbin", "lib", "lib64", "etc", "dev", "proc")
_NOT_FOUND = (1, "", 'Error: status: NotFound, message: "Sandbox not found"\n')
_SSH_CONFIG = """Host openshell-{name}.{workspace}
    User sandbox
    StrictHostKeyChecking no
    UserKnownHostsFile /dev/null
    GlobalKnownHostsFile /dev/null
    LogLevel ERROR
    ServerAliveInterval 15
    ServerAliveCountMax 3
    ProxyCommand {program} ssh-proxy --gateway-name {gateway} --name {name} --workspace {workspace}
"""
_SSHD_CONFIG = """HostKey /host_key
PidFile none
UsePAM no
PasswordAuthentication yes
PermitEmptyPasswords yes
PubkeyAuthentication no
KbdInteractiveAuthentication no
DisableForwarding yes
PermitUserRC no
ForceCommand exec /bin/bash -lc "$SSH_ORIGINAL_COMMAND"
SetEnv {variables}
"""


def _option(arguments: list[str], name: str, default: str = "default") -> str:
    return arguments[arguments.index(name) + 1] if name in arguments else default


class OpenShell:
    """`calls` has the arguments of every run. `answers` replaces a verb's, such as "delete"'s."""

    def __init__(self, lab: Lab) -> None:
        lab.need_mounts("the stand-in for OpenShell")
        self.lab = lab
        self.dir = lab.new_dir(prefix="openshell")
        self.calls: list[list[str]] = []
        self.answers: dict[str, Callable[[], Answer | None]] = {}
        self.can_detach = True
        self.phase = "Ready"
        self.image_files = dict(IMAGE_FILES)
        (self.dir / "sandboxes").mkdir()
        shutil.copy(Path(__file__).with_name("openshell_cli.py"), self.dir)
        self.program = self.dir / "openshell"
        self.program.write_text(
            f"#!/bin/sh\nexec /usr/bin/python3 -ISB {self.dir}/openshell_cli.py "
            f'{self.dir}/gateway.sock "$@"\n'
        )
        self.program.chmod(0o755)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(f"{self.dir}/gateway.sock")
        (self.dir / "gateway.sock").chmod(0o666)
        self._listener.listen()
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def names(self) -> list[str]:
        return sorted(os.listdir(self.dir / "sandboxes"))

    def path(self, inside: Path | str = "/", name: str = "") -> Path:
        """Where a path of the named sandbox, or of the only one, really is."""
        (name,) = [name] if name else self.names()
        return self.dir / "sandboxes" / name / str(inside).lstrip("/")

    def count(self, verb: str) -> int:
        return sum(verb in call and "--help" not in call for call in self.calls)

    def restart(self, name: str = "", keep_tmp: bool = True) -> None:
        """End the sandbox's processes and give it a new host key."""
        root = self.path("/", name)
        self._end_processes(root)
        for old in root.glob("host_key*"):
            old.unlink()
        make_key(root / "host_key")
        if not keep_tmp:
            remove_tree(root / "tmp")
        (root / "tmp").mkdir(exist_ok=True)
        (root / "tmp").chmod(0o1777)

    def delete(self, name: str = "") -> None:
        root = self.path("/", name)
        gone = self.lab.new_dir(prefix="gone") / "root"
        root.rename(gone)
        self._end_processes(gone)
        remove_tree(gone.parent)

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._listener.close()
        for name in self.names():
            self.delete(name)
        remove_tree(self.dir)

    @staticmethod
    def _end_processes(root: Path) -> None:
        while pids := pids_rooted_at(root):
            end_trees(pids)

    def _create(self, name: str) -> None:
        root, account = self.path("/", name), self.lab.default_account
        for folder in ("sandbox", "agent", "run/sshd", "var/tmp"):
            (root / folder).mkdir(parents=True)
        for path, text in self.image_files.items():
            file = root / "sandbox" / path
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(text)
            file.chmod(0o755 if text.startswith("#!") else 0o644)
        account.adopt(root / "sandbox")
        account.adopt(root / "agent")
        for folder in _SHARED_FOLDERS:
            if os.path.islink(f"/{folder}"):
                (root / folder).symlink_to(os.readlink(f"/{folder}"))
            elif os.path.isdir(f"/{folder}"):
                (root / folder).mkdir()
        own = f"sandbox::{account.uid}:{account.gid}::/sandbox:/bin/sh\n"
        (root / "passwd").write_text(own + self.lab.passwd_text({}, ""))
        variables = " ".join(f"{key}={value}" for key, value in VARIABLES.items())
        (root / "sshd_config").write_text(_SSHD_CONFIG.format(variables=variables))
        self.restart(name)

    def _carry(self, name: str, streams: list[int]) -> Answer:
        root = self.path("/", name)
        if not root.exists():
            return _NOT_FOUND
        if self.phase != "Ready":
            return 1, "", "Error: sandbox is not ready\n"

        def enter() -> None:
            mounts.go_private()
            for folder in _SHARED_FOLDERS:
                if (root / folder).is_dir() and not (root / folder).is_symlink():
                    mounts.bind(f"/{folder}", root / folder, recursive=True)
            mounts.bind(root / "passwd", root / "etc/passwd")
            mounts.bind(root / "tmp", root / "tmp")  # no rename leads from there to /sandbox
            os.chroot(root)
            os.chdir("/")

        status = subprocess.call(
            ["/usr/sbin/sshd", "-i", "-f", "/sshd_config", "-E", "/sshd_log"],
            stdin=streams[0],
            stdout=streams[1],
            stderr=subprocess.DEVNULL,
            env={"PATH": SYSTEM_PATH},
            preexec_fn=enter,
        )
        return int(status != 0), "", ""

    def _answer(self, arguments: list[str], streams: list[int]) -> Answer:
        is_proxy = arguments[0] == "ssh-proxy"
        verb, *rest = arguments if is_proxy else arguments[arguments.index("sandbox") + 1 :]
        if rest == ["--help"]:
            detach = "      --detach  Do not attach\n" if self.can_detach else ""
            return 0, f"Options:\n      --name <NAME>  Unlike --detach, a name\n{detach}", ""
        if verb in self.answers and (answer := self.answers[verb]()):
            return answer
        name = _option(rest, "--name", rest[0])
        exists = name in self.names()
        if is_proxy:
            return self._carry(name, streams)
        if verb == "ssh-config":
            names = {key: _option(arguments, f"--{key}") for key in ("gateway", "workspace")}
            return 0, _SSH_CONFIG.format(name=name, program=self.program, **names), ""
        if verb == "create":
            if exists or len(name) > 19:
                return 1, "", "Error: the name is taken or too long\n"
            self._create(name)
        elif not exists:
            return _NOT_FOUND
        elif verb == "delete":
            self.delete(name)
        status = json.dumps({"name": name, "phase": self.phase})
        return 0, status if "--output" in rest else f"Sandbox: {name}\n", ""

    def _serve(self, connection: socket.socket) -> None:
        with connection:
            request, streams, _, _ = socket.recv_fds(connection, 1 << 16, 2)
            if not request:
                return
            arguments = json.loads(request)
            self.calls.append(arguments)
            try:
                answer = self._answer(arguments, streams)
            finally:
                for fd in streams:
                    os.close(fd)
            with suppress(OSError):
                connection.send(json.dumps(answer).encode())

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                connection, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[connection], daemon=True).start()
