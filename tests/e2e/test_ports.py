"""Ports of a jail, published on the gateway's loopback."""

import signal
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import PATIENCE, wait_for
from harness.levels import working_bubblewrap
from harness.mirror import noise

# Answers only once the client has closed its sending side.
SERVER = """
import socketserver, sys
class Reverser(socketserver.StreamRequestHandler):
    def handle(self):
        self.wfile.write(self.rfile.read()[::-1])
socketserver.TCPServer.request_queue_size = 64
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Reverser)
open("port", "w").write(str(server.server_address[1]))
server.serve_forever()
"""


def start_server(api):
    api.start("exec", argv=["/usr/bin/python3", "-c", SERVER])
    wait_for(lambda: api.call("read", path="port", optional=True).get("content"), "the server")
    return int(api.call("read", path="port")["content"])


def ask(port, question):
    with socket.create_connection(("127.0.0.1", port), timeout=PATIENCE) as client:
        client.sendall(question)
        client.shutdown(socket.SHUT_WR)
        return client.makefile("rb").read()


def test_a_port_is_published_unless_it_would_be_the_hosts(make_jailed, level):
    api = make_jailed(isolation={"network": "none"}).api()
    if level == "landlock":
        refusal = api.error("ports", action="open", port=1, localPort=0)
        assert refusal.kind == "denied"
        return
    local = api.call("ports", action="open", port=start_server(api), localPort=0)["localPort"]
    questions = [noise(size) for size in (0, 8_000_000, *range(1, 20))]
    with ThreadPoolExecutor(len(questions)) as pool:
        answers = list(pool.map(lambda question: ask(local, question), questions))
    assert answers == [question[::-1] for question in questions]

    assert api.error("ports", action="open", port=1, localPort=local).kind == "exists"
    assert [port["localPort"] for port in api.call("ports", action="list")["ports"]] == [local]
    with socket.create_connection(("127.0.0.1", local), timeout=PATIENCE):
        assert api.call("ports", action="close", localPort=local)["closed"]
    assert api.call("ports", action="list")["ports"] == []


def test_a_connection_and_its_port_outlive_a_broken_link(make_broker, make_relay, sshd):
    relay = make_relay(sshd)
    api = make_broker(relay=relay, isolation={"network": "open"}).api()
    local = api.call("ports", action="open", port=start_server(api), localPort=0)["localPort"]
    question = noise(2_000_000)
    for bytes_before_cut in (1_000_000, 3_000_000):  # in the question, and in the answer
        relay.cut_after(bytes_before_cut)
        assert ask(local, question) == question[::-1]
    assert relay.connections == 3


def test_an_open_network_works_at_every_level(make_jailed):
    api = make_jailed(isolation={"network": "open"}).api()
    local = api.call("ports", action="open", port=start_server(api), localPort=0)["localPort"]
    assert ask(local, b"abc") == b"cba"


def test_the_hosts_own_listener_is_not_reached(ssh_broker):
    api = ssh_broker.api()
    if api.call("exec", command="true")["isolation"] != "bubblewrap":
        pytest.skip("only bubblewrap gives the jail a loopback of its own")
    with socket.create_server(("127.0.0.1", 0)) as outsider:
        opened = api.call("ports", action="open", port=outsider.getsockname()[1], localPort=0)
        assert ask(opened["localPort"], b"") == b""
        outsider.setblocking(False)
        with pytest.raises(BlockingIOError):
            outsider.accept()


def test_the_command_runs_until_interrupted(mirror):
    working_bubblewrap()
    broker = mirror.broker
    assert "65535" in broker.run("ports", "1:70000", status=2).err
    port = start_server(broker.api())
    process = broker.popen("ports", f"0:{port}")
    address, _, inner = process.stdout.readline().decode().split()
    local = int(address.removeprefix("127.0.0.1:"))
    assert int(inner) == port and ask(local, b"abc") == b"cba"
    process.send_signal(signal.SIGINT)
    process.wait(PATIENCE)

    def is_free():
        with socket.socket() as probe:
            probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            try:
                probe.bind(("127.0.0.1", local))
            except OSError:
                return False
        return True

    wait_for(is_free, "the port to close")
