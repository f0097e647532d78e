"""Git, run with lists of arguments, so that no name ever meets a shell."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from open_scaffold import ConfigError, ScaffoldError
from open_scaffold_workspace.processes import started

# Nobody is there to type a password, and a look at the user's checkout must not lock their index.
_UNATTENDED = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
_FALLBACK_IDENTITY = {"NAME": "Open Scaffold", "EMAIL": "scaffold@localhost"}


class GitError(ScaffoldError):
    """Git failed. `details` has its `exitCode` and `stderr`."""

    code = "GIT_FAILED"
    category = "integration"


@dataclass(frozen=True)
class GitResult:
    exit_code: int
    stdout: bytes
    stderr: str

    @property
    def text(self) -> str:
        """Standard output without its last line break."""
        return self.stdout.decode(errors="replace").removesuffix("\n")


@dataclass(frozen=True)
class Git:
    """Git in one folder: `await Git(root)("rev-parse", "HEAD")`. `env` is laid over this process's environment."""

    folder: Path
    env: Mapping[str, str] = field(default_factory=dict)
    keep_open: tuple[int, ...] = ()
    """Descriptors that git inherits. A lock among them lasts until git ends, even if this process is killed."""

    async def __call__(self, *arguments: str | Path, input: str | bytes = b"") -> str:
        """The text that a command prints. Any exit code but 0 is a `GitError`."""
        return (await self.run(*arguments, input=input)).text

    async def run(
        self, *arguments: str | Path, input: str | bytes = b"", allow: Collection[int] | None = ()
    ) -> GitResult:
        """The whole result, with output as bytes. `allow` has further exit codes that are no error; `None` is all."""
        words = [os.fspath(argument) for argument in arguments]
        data = input.encode() if isinstance(input, str) else input
        with tempfile.TemporaryFile() as errors:
            try:
                async with started(
                    ["git", *words], self.folder, data, {**_UNATTENDED, **self.env}, errors.fileno(), self.keep_open
                ) as process:
                    assert process.stdout is not None
                    stdout = b"".join([chunk async for chunk in process.stdout])
                    exit_code = await process.wait()
            except FileNotFoundError as error:
                raise ConfigError("The program git was not found. Install it, and put it on PATH.") from error
            errors.seek(0)
            result = GitResult(exit_code, stdout, errors.read().decode(errors="replace").strip())
        if exit_code and allow is not None and exit_code not in allow:
            raise GitError(
                f"`git {' '.join(words)[:200]}` failed in {self.folder}: {(result.stderr or result.text)[-2000:]}",
                details={"exitCode": exit_code, "stderr": result.stderr[-2000:]},
            )
        return result

    def with_env(self, **env: str) -> Git:
        return replace(self, env={**self.env, **env})

    async def with_identity(self) -> Git:
        """A git that can commit: as the user, or as Open Scaffold where they have set no name."""
        if (await self.run("var", "GIT_COMMITTER_IDENT", allow=None)).exit_code == 0:
            return self
        roles = ("AUTHOR", "COMMITTER")
        return self.with_env(**{f"GIT_{role}_{key}": it for role in roles for key, it in _FALLBACK_IDENTITY.items()})

    async def resolve(self, revision: str) -> str | None:
        """The id of the commit that `revision` names, if there is one."""
        found = await self.run("rev-parse", "-q", "--verify", "--end-of-options", f"{revision}^{{commit}}", allow=[1])
        return found.text or None


async def find_root(start: Path | None = None) -> Path:
    """The top folder of the checkout that holds `start` (default: the current folder)."""
    folder = start or Path.cwd()
    found = await Git(folder).run("rev-parse", "--show-toplevel", allow=None)
    if found.exit_code:
        raise ConfigError(
            f"{folder} is not inside a git checkout ({found.stderr}). Change to one, or run `git init`.",
            code="NOT_A_REPOSITORY",
        )
    return Path(os.fsdecode(found.stdout.removesuffix(b"\n")))


def data_folder(root: Path) -> Path:
    """`.scaffold/` in a checkout, made if need be. It ignores itself, so no file of the user's is edited."""
    folder = root / ".scaffold"
    ignore = folder / ".gitignore"
    try:
        folder.mkdir(exist_ok=True)
        if not ignore.exists() or not ignore.stat().st_size:
            ignore.write_text("*\n")
    except OSError as error:
        raise ConfigError(f"Cannot keep data in {folder}: {error.strerror}. It must be a writable folder.") from error
    return folder
