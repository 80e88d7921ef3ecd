"""A later seed is built from what the host kept of an earlier one, and never trusts it."""

import os
import random
import shutil
from pathlib import Path

import pytest
from test_seed import MIB, noise, snapshot

from harness.sources import commit_all, source_tree
from harness.waiting import wait_for

SENT_WHOLE = "so this one is sent whole"
needs_git = pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")


class Sessions:
    """A broker with a sandbox for each session, whose bytes are counted."""

    def __init__(self, broker, relay):
        self.broker, self.relay = broker, relay
        self.said = ""
        broker.configure(scope="session", owner="one")
        # The login and the worker's upload are no part of a seed.
        broker.run("--session", "warm", "ls")
        broker.configure(owner="two")

    def seed(self, session):
        before = self.relay.bytes_up + self.relay.bytes_down
        self.said = self.run(session, "exec", "--", "true").err
        cost = self.relay.bytes_up + self.relay.bytes_down - before
        self.assert_faithful(session)
        return cost

    def run(self, session, *args):
        return self.broker.run("--session", session, *args)

    def root(self, session):
        (found,) = (s for s in self.broker.sandboxes() if session in s["sessionKey"].split(":"))
        return Path(found["remoteRoot"])

    def assert_faithful(self, session):
        ours, theirs = (
            {path: facts for path, facts in snapshot(top).items() if path.split("/")[0] != ".git"}
            for top in (self.broker.workspace, self.root(session) / "workspace")
        )
        assert ours == theirs

    def commit(self):
        commit_all(self.broker.workspace)


@pytest.fixture
def make_sessions(make_broker, make_relay, sshd):
    def make(**settings):
        relay = make_relay(sshd)
        return Sessions(make_broker(relay=relay, **settings), relay)

    return make


@pytest.fixture
def sessions(make_sessions):
    return make_sessions()


@needs_git
@pytest.mark.parametrize("mode", ["remote", "mirror"])
def test_later_seeds_of_a_repository_cost_little(make_sessions, mode):
    sessions = make_sessions(workspaceMode=mode)
    broker = sessions.broker
    files = source_tree(600)
    broker.put(files)
    sessions.commit()
    first = sessions.seed("first")
    assert sessions.seed("same") < first / 100

    edited, removed, moved = random.Random(1).sample(sorted(files), 3)
    broker.put({edited: "new line\n" + files[edited], "added.c": "int added;\n"})
    (broker.workspace / removed).unlink()
    (broker.workspace / moved).rename(broker.workspace / "a-moved.c")
    assert sessions.seed("edited") < first / 50
    sessions.commit()
    # A commit changes git's indexes in many places, which weighs more in so small a tree.
    assert sessions.seed("committed") < first / 10
    assert SENT_WHOLE not in sessions.said
    script = "git fsck --strict && git status --porcelain"
    assert sessions.run("committed", "exec", "-c", script).out == ""


def test_content_is_found_again_wherever_it_has_gone(sessions):
    broker, big = sessions.broker, noise(3 * MIB)
    twins = {f"twins/{i}": noise(3000) for i in range(50)}
    broker.put({"a/one": noise(MIB), "big": big, "z/two": noise(MIB + 1), **twins})
    first = sessions.seed("first")

    (broker.workspace / "a").rename(broker.workspace / "zz")
    (broker.workspace / "z").rename(broker.workspace / "aa")
    broker.put({"big": b"pushed along" + big[2 * MIB :] + big[:MIB], "0-twin": noise(3000)})
    for path in broker.workspace.rglob("*"):
        os.utime(path, (5, 5))
    (broker.workspace / "twins/7").chmod(0o755)
    assert sessions.seed("second") < first / 50
    assert sorted(os.listdir(sessions.root("second") / "state")) == sorted(
        os.listdir(sessions.root("first") / "state")
    )


def test_what_a_sandbox_does_to_its_files_reaches_no_other(sessions):
    sessions.broker.put({"f": noise(MIB)})
    sessions.seed("first")
    sessions.run("first", "exec", "-c", "echo changed | dd of=f conv=notrunc")
    assert sessions.seed("second") < MIB / 20
    for name in "workspace/f", "state/seed.pack", "state/seed.manifest":
        assert (sessions.root("second") / name).stat().st_nlink == 1


def swap_for_a_sound_pack(pack, other):
    pack.write_bytes(other.read_bytes())


def flip_a_bit(pack, _other):
    content = bytearray(pack.read_bytes())
    content[len(content) // 2] ^= 1
    pack.write_bytes(content)


def cut_short(pack, _other):
    os.truncate(pack, 1000)


@pytest.mark.parametrize(
    ("tamper", "mode"),
    [(swap_for_a_sound_pack, "remote"), (flip_a_bit, "mirror"), (cut_short, "remote")],
)
def test_altered_donor_leads_to_a_whole_seed(make_sessions, tamper, mode):
    sessions = make_sessions(workspaceMode=mode)
    broker = sessions.broker
    for session, content in ("other", noise(MIB)[::-1]), ("first", noise(MIB)):
        broker.put({"f": content})
        os.utime(broker.workspace / "f", (5, 5))
        sessions.seed(session)
    pack = sessions.root("first") / "state/seed.pack"
    pack.chmod(0o600)
    tamper(pack, sessions.root("other") / "state/seed.pack")

    assert sessions.seed("second") > MIB
    assert SENT_WHOLE in sessions.said
    assert sessions.seed("third") < MIB / 20


@needs_git
def test_altered_repository_donor_leads_to_a_whole_repository(sessions):
    sessions.broker.put({"f": noise(MIB)})
    sessions.commit()
    sessions.seed("first")
    pack = sessions.root("first") / "state/repository.pack"
    pack.chmod(0o600)
    flip_a_bit(pack, None)
    assert MIB < sessions.seed("second") < 1.1 * MIB
    assert SENT_WHOLE in sessions.said
    assert sessions.run("second", "exec", "-c", "git fsck && git status --porcelain").out == ""


@pytest.mark.parametrize("replace", [os.mkfifo, lambda _: None])
def test_donor_without_a_pack_is_passed_over(sessions, replace):
    sessions.broker.put({"f": noise(MIB)})
    sessions.seed("first")
    sessions.seed("second")
    pack = sessions.root("second") / "state/seed.pack"
    pack.unlink()
    replace(pack)
    assert sessions.seed("third") < MIB / 20


def test_damaged_outline_costs_only_bytes(sessions):
    sessions.broker.put({"f": noise(MIB)})
    sessions.seed("first")
    outline = sessions.broker.state / "mirrors" / sessions.root("first").name / "seed.outline"
    content = outline.read_bytes()
    outline.write_bytes(content[:12] + b"\xff" * 4 + content[16:-5])
    assert sessions.seed("second") > MIB


def test_work_comes_back_once_the_donor_is_gone(sessions):
    broker = sessions.broker
    lines = "".join(f"line {i}\n" for i in range(20))
    broker.put({"f": lines, "big": noise(MIB)})
    sessions.seed("first")
    assert sessions.seed("second") < MIB / 20
    donor = sessions.root("first")
    sessions.run("first", "recreate", "--force")
    assert not donor.exists()

    sessions.run("second", "exec", "-c", "sed -i 's/line 19/theirs/' f")
    assert "-line 19\n+theirs\n" in sessions.run("second", "diff").out
    sessions.run("second", "checkpoint")
    sessions.run("second", "exec", "-c", "rm f big")
    sessions.run("second", "restore", "--force")
    broker.put({"f": lines.replace("line 0", "ours")})
    sessions.run("second", "pull")
    merged = lines.replace("line 0", "ours").replace("line 19", "theirs")
    assert (broker.workspace / "f").read_text() == merged
    assert (sessions.root("second") / "workspace/big").read_bytes() == noise(MIB)
    assert sessions.seed("third") < MIB / 20


def test_donor_removed_in_the_middle_of_a_seed_still_serves(sessions):
    broker, relay = sessions.broker, sessions.relay
    broker.put({"z-old": noise(2 * MIB)})
    sessions.seed("first")
    donor = sessions.root("first")
    sessions.run("first", "stop")

    broker.put({"a-new": noise(12 * MIB)})
    relay.delay_ms, before = 100, relay.bytes_up
    call = broker.api().start("exec", command="true", session="second")
    wait_for(lambda: relay.bytes_up - before > MIB, "the seed to start")
    relay.freeze()
    relay.delay_ms = 0
    assert relay.bytes_up - before < 12 * MIB
    shutil.rmtree(donor)
    relay.thaw()
    assert call.result()["exitCode"] == 0
    assert relay.bytes_up - before < 13 * MIB
    sessions.assert_faithful("second")


def test_nothing_crosses_owners(sessions):
    sessions.broker.put({"f": noise(MIB)})
    sessions.seed("first")
    sessions.broker.configure(owner="three")
    assert sessions.seed("second") > MIB

    # The host checks for itself, whatever the gateway offers.
    mark = sessions.root("second") / "state/mark"
    mark.write_bytes((sessions.root("first") / "state/mark").read_bytes())
    assert sessions.seed("third") > MIB
    assert SENT_WHOLE not in sessions.said
