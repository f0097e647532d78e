import pytest

from open_scaffold import ConfigError
from open_scaffold_workspace import Git, GitError, data_folder, find_root
from tests.support.repositories import NO_USER_CONFIG, make_repository


@pytest.fixture
def repository(tmp_path):
    return make_repository(tmp_path / "my project", {"src/a.py": "a = 1\n"})


async def test_git_gives_text_or_bytes(repository):
    git = Git(repository.root)
    blob = await git("hash-object", "-w", "--stdin", input=b"\xff\0\n")
    assert (await git.run("cat-file", "blob", blob)).stdout == b"\xff\0\n"
    assert await git.resolve("main") == repository.git("rev-parse", "HEAD")
    assert await git.resolve("--all") is None


async def test_a_failure_is_typed_unless_it_is_allowed(repository):
    with pytest.raises(GitError, match=r"git show nothing.*unknown revision") as caught:
        await Git(repository.root)("show", "nothing")
    assert caught.value.details["exitCode"] == 128
    assert (await Git(repository.root).run("show", "nothing", allow=[128])).exit_code == 128


async def test_a_missing_git_is_named(repository):
    with pytest.raises(ConfigError, match="git was not found"):
        await Git(repository.root, {"PATH": str(repository.root)})("status")


async def test_only_the_given_environment_redirects_git(repository, tmp_path, monkeypatch):
    monkeypatch.setenv("GIT_DIR", str(tmp_path))
    git = Git(repository.root)
    assert await git("ls-files") == "src/a.py"
    assert await git.with_env(GIT_INDEX_FILE=str(tmp_path / "index"))("ls-files") == ""


async def test_commits_work_without_a_configured_name(repository):
    git = Git(repository.root, NO_USER_CONFIG)
    assert (await (await git.with_identity())("var", "GIT_AUTHOR_IDENT")).startswith("Test <")
    repository.git("config", "--remove-section", "user")
    repository.git("config", "user.useConfigOnly", "true")
    assert (await (await git.with_identity())("var", "GIT_AUTHOR_IDENT")).startswith("Open Scaffold <")


async def test_the_root_is_found_from_inside_only(repository, tmp_path):
    assert await find_root(repository.root / "src") == repository.root
    with pytest.raises(ConfigError, match="git init"):
        await find_root(tmp_path)


def test_data_stays_out_of_commits(repository):
    (data_folder(repository.root) / "data.db").write_text("data")
    repository.git("add", "--all")
    assert repository.git("status", "--porcelain") == ""
