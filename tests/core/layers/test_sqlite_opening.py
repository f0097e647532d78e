import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from open_scaffold.domain.errors import ConfigError, FormatError, StoreError
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold.services.results import unwrap
from open_scaffold.services.store import SessionQuery
from open_scaffold_testing.samples import sample_session


@pytest.fixture
def path(tmp_path):
    return tmp_path / "a.db"


def execute(path, sql):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(sql)


async def create(address):
    async with open_database(address) as database:
        unwrap(await EventStoreLive(database).begin(sample_session("s")))


async def assert_refused_unharmed(path, error, words):
    def contents():
        return {file: file.read_bytes() for file in path.parent.glob("*") if file.is_file()}

    before = contents()
    with pytest.raises(error, match=words):
        await create(path)
    assert contents() == before


@pytest.mark.parametrize("form", [Path, str, "sqlite:///{}".format, Path.as_uri, lambda path: f"file:{path.name}"])
async def test_every_form_of_address_names_the_file_and_closing_leaves_only_that(tmp_path, monkeypatch, form):
    monkeypatch.chdir(tmp_path)
    path = tmp_path / "my é.db"
    await create(form(path))
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("address", ["", "mysql://ann:secret@localhost/db", "file:a.db?mode=ro", 7])
async def test_a_wrong_address_is_refused_without_showing_a_password(address):
    with pytest.raises(ConfigError, match="Give a path") as refusal:
        await create(address)
    assert "secret" not in refusal.value.message


async def test_a_folder_is_refused(path):
    path.mkdir()
    await assert_refused_unharmed(path, ConfigError, "is a folder")


async def test_a_missing_folder_is_refused(path):
    await assert_refused_unharmed(path / "a.db", ConfigError, "does not exist")


async def test_a_read_only_file_is_refused(path):
    await create(path)
    path.chmod(0o444)
    await assert_refused_unharmed(path, ConfigError, "read-only")


@pytest.mark.parametrize("text", ["x", "my notes\n" * 500], ids=["one byte", "long"])
async def test_a_file_that_is_no_database_is_refused(path, text):
    path.write_text(text)
    await assert_refused_unharmed(path, ConfigError, "not an SQLite database")


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_another_programs_database_is_refused(path, journal):
    execute(path, f"PRAGMA journal_mode = {journal}; CREATE TABLE sessions (id)")
    await assert_refused_unharmed(path, ConfigError, "another program's")


async def test_a_newer_format_is_refused(path):
    await create(path)
    execute(path, "PRAGMA user_version = 3")
    await assert_refused_unharmed(path, FormatError, "format version 3")


async def test_an_error_in_the_body_comes_out_as_it_is_and_the_store_is_then_closed(path):
    with pytest.raises(KeyError):
        async with open_database(path) as database:
            raise KeyError
    assert isinstance((await EventStoreLive(database).get("s")).failure(), StoreError)


OPEN_ON_CUE = """
import sys, anyio
from open_scaffold.layers.database import open_database
from open_scaffold.layers.sql import EventStoreLive
from open_scaffold_testing.samples import sample_session

async def main(path):
    async with open_database(path) as database:
        (await EventStoreLive(database).create([sample_session(sys.argv[1])])).unwrap()

print(flush=True)
for path in sys.stdin:
    anyio.run(main, path.strip())
    print(flush=True)
"""


async def test_processes_race_to_create_one_file(tmp_path):
    paths = [tmp_path / f"{number}.db" for number in range(5)]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    racers = [subprocess.Popen([sys.executable, "-c", OPEN_ON_CUE, name], **pipes) for name in "abcd"]
    for path in paths:
        for racer in racers:
            racer.stdout.readline()
        for racer in racers:
            print(path, file=racer.stdin, flush=True)
    for racer in racers:
        racer.communicate()
        assert racer.returncode == 0
    for path in paths:
        async with open_database(path) as database:
            assert {info.id for info in unwrap(await EventStoreLive(database).list(SessionQuery()))} == set("abcd")
