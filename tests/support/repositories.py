"""Real, small git repositories."""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

# The settings of whoever runs the tests stay out.
NO_USER_CONFIG = {"GIT_CONFIG_GLOBAL": os.devnull, "GIT_CONFIG_NOSYSTEM": "1"}


@dataclass
class Repository:
    root: Path

    def git(self, *arguments):
        done = subprocess.run(
            ["git", *map(str, arguments)],
            cwd=self.root,
            env=os.environ | NO_USER_CONFIG,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.rstrip("\n")

    def write(self, files):
        """`files` maps a relative path to text or bytes."""
        for name, content in files.items():
            path = self.root / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def read(self, name):
        return (self.root / name).read_text()

    def commit(self, files, message="Change files"):
        """Write and commit these files, and give the commit's id."""
        self.write(files)
        self.git("add", "--", *files)
        self.git("commit", "-q", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")

    def add_remote(self, path):
        """A bare `origin` in the folder `path`, which has `main`."""
        self.git("init", "-q", "--bare", "-b", "main", path)
        self.git("remote", "add", "origin", path)
        self.git("push", "-q", "origin", "main")
        return Repository(path)


def make_repository(path, files=None):
    """A repository on the branch `main`, with one commit that holds `files`."""
    path.mkdir(parents=True, exist_ok=True)
    repository = Repository(path.resolve())
    repository.git("init", "-q", "-b", "main")
    with (path / ".git" / "config").open("a") as config:
        config.write("[user]\nname = Test\nemail = test@example.com\n[commit]\ngpgsign = false\n")
    repository.commit(files or {"README.md": "A project.\n"}, "Start")
    return repository
