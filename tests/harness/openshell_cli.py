"""The stand-in `openshell` program: it hands its arguments and streams to harness.openshell."""

import json
import socket
import sys


def main(address: str, arguments: list[str]) -> int:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as gateway:
        gateway.connect(address)
        socket.send_fds(gateway, [json.dumps(arguments).encode()], [0, 1])
        status, output, complaint = json.loads(gateway.recv(1 << 16) or '[1, "", "no gateway"]')
    sys.stdout.write(output)
    sys.stderr.write(complaint)
    return int(status)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
