"""A made-up project of small source files, the same on every run."""

import random
import string
import subprocess
from pathlib import Path


def source_tree(count: int) -> dict[str, str]:
    """Files of about 2 KB, fifty to a folder, that compress about as well as code does."""
    chance = random.Random(count)
    names = ["".join(chance.choices(string.ascii_lowercase, k=3 + i % 9)) for i in range(500)]
    shapes = [
        "\tint {} = {}({});",
        "\tif ({} < {}->{})",
        "\t\treturn {}({}, {});",
        "/* {} {} {} */",
    ]
    files = {}
    for i in range(count):
        own = chance.sample(names, 20)
        lines = chance.choices(shapes, k=chance.randrange(5, 120))
        text = "\n".join(lines).format(*chance.choices(own, k=3 * len(lines)))
        files[f"src/{names[i // 50 % len(names)]}/{own[0]}_{i}.c"] = text + "\n"
    return files


def commit_all(folder: Path) -> None:
    """Makes the folder a repository if it is none."""
    settings = ["user.name=T", "user.email=t@example.com", "gc.auto=0", "safe.directory=*"]
    git = ["git", *(word for setting in settings for word in ("-c", setting))]
    for step in "init -q", "add .", "commit -qm all":
        subprocess.run([*git, *step.split()], cwd=folder, check=True)
