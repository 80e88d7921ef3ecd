"""The limits on syncing, checkpoints and git."""

import hashlib
import os
import shutil
import struct
import subprocess

from .rows import KIB, LONG, MIB, Limit, refusal, try_each

EMPTY_PACK = b"PACK" + struct.pack(">II", 2, 0)
COMMIT = "git -c user.name=a -c user.email=a@a.test commit -q --allow-empty -m one"


def ignore_files(sizes):
    def attempt(broker, api, n):
        broker.put({f"{i}/.gitignore": b"#" * size for i, size in enumerate(sizes(n))})
        for skipped in api.call("exec", command="true")["sync"]["skipped"]:
            raise refusal(skipped["reason"], {"kind": "limit", "hint": skipped["path"]})

    return attempt


def branches(broker, api, n):
    more = f"seq 2 {n} | sed 's|.*|update refs/heads/& HEAD|' | git update-ref --stdin"
    fetch_after(broker, api, f"{COMMIT} && {more}")


def committed_folders(broker, api, n):
    fetch_after(broker, api, f"mkdir -p {'d/' * n} && : > {'d/' * n}f && git add . && {COMMIT}")


def fetch_after(broker, api, script):
    if not (broker.workspace / ".git").exists():
        subprocess.run(["git", "init", "-q", broker.workspace], env=broker.env, check=True)
    assert (
        api.start("exec", command=f"git init -q -b 1 . && {script}").result(LONG)["exitCode"] == 0
    )
    for branch in api.start("fetch").result(LONG)["failed"]:
        raise refusal(branch["message"], {"kind": "limit", "hint": branch["hint"]})


def diff_of(broker, api, n):
    assert api.call("exec", command=f"yes {'x' * KIB} | head -n {n * KIB} > f")["exitCode"] == 0
    api.call("diff")


def forked_folders(broker, api, n):
    assert api.call("exec", command=f"mkdir -p {'d/' * n}")["exitCode"] == 0
    api.call("fork", to=f"s{n}")


def branch_names(broker, api, n):
    """With its commit, each takes 2,000 bytes. Each is too long to be a ref here."""
    name = ("n" * 199 + "/") * 9 + "n" * 135
    api.call("exec", command=": >.git/packed-refs")
    fetch_after(broker, api, COMMIT)
    more = f'seq 1001 {1000 + n} | sed "s|^|$(git rev-parse HEAD) refs/heads/{name}|"'
    api.call("exec", command=f"{more} >.git/packed-refs")
    assert len(api.call("fetch")["failed"]) == n


def fetched_ref(broker, api, n):
    api.call("ls")
    room = n - len(f"refs/sandboxes/{broker.sandboxes()[0]['name']}/")
    branch = (("n" * 199 + "/") * 4).ljust(room, "n")
    for word in ("made", "rewritten"):
        fetch_after(broker, api, f"git checkout -q --orphan {branch} && {COMMIT} -m {word}")
        api.call("exec", command=f"git checkout -q --detach && git branch -D {branch}")


def committed_file(broker, api, n):
    fetch_after(broker, api, f"truncate -s {n} f && git add f && rm f && {COMMIT}")


def commits_in_mib(broker, api, n):
    """The commits are left loose, and a MiB of their messages takes a KiB."""
    sizes = " ".join(str(min(n - done, 60) * MIB - KIB) for done in range(0, n, 60))
    message = f"yes {n} | head -c $size | {COMMIT.replace('-m one', '--cleanup=verbatim -F -')}"
    fetch_after(broker, api, f"for size in {sizes}; do {message}; done")


def sent_in_a_fetch(broker, api, mib):
    """A pack's index is asked for before the pack, and counts as sent."""
    fetch_after(broker, api, COMMIT)
    packs = broker.remote_workspace() / ".git/objects/pack"
    (packs / "pack-empty.pack").write_bytes(EMPTY_PACK + hashlib.sha1(EMPTY_PACK).digest())
    for done in range(0, mib, 256):
        (packs / f"pack-{done}.idx").touch()
        os.truncate(packs / f"pack-{done}.idx", min(mib - done, 256) * MIB)
        shutil.copy(packs / "pack-empty.pack", packs / f"pack-{done}.pack")
    fetch_after(broker, api, COMMIT)
    for made in packs.glob("pack-*"):
        made.unlink()


def long_paths(folder, count):
    """Files whose paths below the folder take 3,000 bytes each in a list."""
    inner = folder / (("d" * 249 + "/") * 11)
    inner.mkdir(parents=True, exist_ok=True)
    fd = os.open(inner, os.O_PATH)
    for i in range(len(os.listdir(inner)), count):
        os.mknod(f"{i:0243}.x", 0o644, dir_fd=fd)
    os.close(fd)


def object_names(broker, api, n):
    fetch_after(broker, api, COMMIT)
    long_paths(broker.remote_workspace() / ".git/objects", n)
    fetch_after(broker, api, COMMIT)


def checkpoint_list(broker, api, hundreds):
    api.call("ls")
    long_paths(broker.remote_workspace(), hundreds * 100)
    assert api.start("checkpoint").result(LONG)["files"] == hundreds * 100


def git_here(broker, script):
    env = broker.environment({"GIT_CONFIG_COUNT": "1", "GIT_CONFIG_KEY_0": "safe.directory"})
    env["GIT_CONFIG_VALUE_0"] = "*"
    subprocess.run(["sh", "-ec", script], cwd=broker.workspace, env=env, check=True)


def pad_index(path, size):
    """With an extension that git passes over."""
    body = path.read_bytes()[:-20]
    room = size - len(body) - 28
    body += b"JUNK" + struct.pack(">I", room)
    digest = hashlib.sha1(body)
    digest.update(bytes(room))
    with path.open("wb") as index:
        index.write(body)
        index.seek(size - 20)
        index.write(digest.digest())


def fail_on_notices(result):
    for notice in result.get("notices", []):
        raise refusal(notice, {"kind": "limit", "hint": notice})


def git_index(broker, api, n):
    broker.configure(git={"history": "none"})
    broker.put({".gitignore": "*.x", f"{n}.x": ""})
    git_here(broker, f"git init -q; rm -f .git/index; git add -f {n}.x")
    pad_index(broker.workspace / ".git/index", n)
    result = api.call("stat", path=f"{n}.x")
    fail_on_notices(result)
    assert result["exists"]


def followed_index(broker, api, n):
    git_here(broker, f"git init -q; {COMMIT}")
    api.call("exec", command="git read-tree HEAD")
    pad_index(broker.remote_workspace() / ".git/index", n)
    git_here(broker, f"{COMMIT} -m {n}")
    result = api.start("exec", command="git log -1 --format=%b").result(LONG)
    fail_on_notices(result)
    assert result["stdout"].strip() == str(n)


def tracked_but_ignored(broker, api, n):
    broker.configure(git={"history": "none"})
    broker.put({".gitignore": "*.x"})
    long_paths(broker.workspace, n)
    git_here(broker, "git init -q; git add -f .")
    assert api.start("exec", command="find -name *.x | wc -l").result(LONG)["stdout"] == f"{n}\n"


def held_names(broker, api, n):
    broker.put({".gitignore": "*.x"})
    long_paths(broker.workspace, n)
    api.call("ls")
    api.call("sync", release=".")
    sync = api.start("exec", command=": >.gitignore").result(LONG)["sync"]
    assert api.start("exec", command="find -name *.x").result(LONG)["stdout"] == ""
    if sync["error"]:
        raise refusal(sync["error"], {"kind": "limit", "hint": sync["errorHint"]})


REMOTE = [
    Limit(
        "checkpoint message",
        1000,
        "1000 bytes",
        lambda broker, api, n: (api.call("ls"), api.call("checkpoint", message="x" * n)),
    ),
    Limit("diff in MiB", 23, "24 MiB", diff_of, True),
    Limit("forked folders", 255, "256 deep", forked_folders, True),
    Limit("branches", 1000, "1000 branches", branches, True),
    Limit("folders in a commit", 512, "512 deep", committed_folders, True),
    Limit("long branch names", 524, "branches is over 1 MiB.*-D", branch_names, True),
    Limit("fetched ref", 1000, "1000 bytes", fetched_ref, True),
    Limit("committed file", 1024 * MIB, "1 GiB", committed_file, True),
    Limit("MiB of new commits", 1024, "1 GiB", commits_in_mib, True),
    Limit("MiB sent in a fetch", 4095, "4 GiB", sent_in_a_fetch, True),
    Limit("long names of objects", 16_777, "git gc", object_names, True),
    Limit("hundreds of long paths in a checkpoint", 880, "256 MiB", checkpoint_list, True),
]
MIRROR = [
    Limit("git index", 512 * MIB, "536870912 bytes", git_index, True),
    Limit("followed git index", 256 * MIB, "git index is over 256 MiB", followed_index, True),
    Limit("long paths in the rules", 11_184, "32 MiB", tracked_but_ignored, True),
    Limit("long held names", 5592, "16 MiB", held_names, True),
    Limit("ignore file", 4 * MIB, "4 MiB", ignore_files(lambda n: [n])),
    Limit(
        "ignore files",
        8 * MIB,
        "8 MiB",
        ignore_files(lambda n: [4 * MIB, 4 * MIB - 1, n - 8 * MIB + 1]),
        True,
    ),
]

test_at_the_limit_and_past_it = try_each(remote=REMOTE, mirror=MIRROR)
