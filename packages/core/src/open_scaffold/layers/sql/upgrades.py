"""The stored format's version, and the statements that raise it.

Every database starts with the tables of format 1, in `schema.py`, and is upgraded from there, a new one too. Each
driver runs an upgrade as one transaction when it opens the database, so a crash leaves the old format or the new.
"""

from open_scaffold.domain.errors import FormatError
from open_scaffold.layers.sql.schema import HAS_LETTERS, QUEUED, RUNNING, TIMED, ColumnTypes

FORMAT_VERSION = 2
FORMAT_TABLE = "open_scaffold_format"

READ_VERSION = f"SELECT version FROM {FORMAT_TABLE}"
MARK_AS_FORMAT_1 = [
    f"CREATE TABLE {FORMAT_TABLE} (version INTEGER NOT NULL)",
    f"INSERT INTO {FORMAT_TABLE} (version) VALUES (1)",
]


def _changes(types: ColumnTypes) -> dict[int, list[str]]:
    """What each format adds to the one before, in SQL that SQLite and PostgreSQL share.

    Add to a list until its format is released, and never after. A process of the release before may still be running,
    so a new column needs a default or must allow NULL.
    """
    return {
        2: [
            # The first release checks the version only on opening, and skips events that it does not know. Taking a
            # lease raises `epoch`, and that release leaves `claimed_epoch` behind, so it cannot take a session that a
            # later one has written. The constraint's name is what its error shows.
            "ALTER TABLE sessions ADD COLUMN claimed_epoch BIGINT"
            " CONSTRAINT upgrade_open_scaffold_to_run_this_session CHECK (claimed_epoch = epoch)",
            # `queue.py` explains these.
            "ALTER TABLE sessions ADD COLUMN priority BIGINT NOT NULL DEFAULT 0",
            f"ALTER TABLE sessions ADD COLUMN lane {types.text} NOT NULL DEFAULT ''",
            "ALTER TABLE sessions ADD COLUMN version BIGINT NOT NULL DEFAULT 0",
            # `status` is in none of these. PostgreSQL drops a condition that an index implies, and could then seek by
            # no column after that one.
            "DROP INDEX sessions_queued",
            "CREATE INDEX sessions_queued ON sessions (workflow, version, lane, priority DESC, updated_at, log)"
            f" WHERE {QUEUED}",
            "DROP INDEX sessions_timed",
            f"CREATE INDEX sessions_timed ON sessions (workflow, version, wake_at, log) WHERE {TIMED}",
            "CREATE INDEX sessions_timed_with_priority ON sessions (workflow, version, wake_at)"
            f" WHERE {TIMED} AND priority <> 0",
            "DROP INDEX sessions_with_letters",
            f"CREATE INDEX sessions_with_letters ON sessions (workflow, version, updated_at, log) WHERE {HAS_LETTERS}",
            f"CREATE INDEX sessions_running ON sessions (workflow, version) WHERE {RUNNING}",
            f"CREATE TABLE schedules (workflow {types.text} NOT NULL, rule {types.text} NOT NULL,"
            " mark BIGINT NOT NULL, PRIMARY KEY (workflow, rule))",
            # `chunk_rows.py` explains these.
            "ALTER TABLE sessions ADD COLUMN family BIGINT",
            f"CREATE TABLE blocks (family BIGINT NOT NULL, name {types.text} NOT NULL, size BIGINT NOT NULL,"
            f" data {types.blob} NOT NULL, PRIMARY KEY (family, name))",
            f"CREATE TABLE block_uses (log BIGINT NOT NULL, name {types.text} NOT NULL, start BIGINT NOT NULL,"
            " family BIGINT NOT NULL, PRIMARY KEY (log, name))",
            "CREATE INDEX block_uses_by_block ON block_uses (family, name)",
        ],
    }


def upgrade_from(version: int, types: ColumnTypes) -> list[str]:
    """The statements of one transaction; none if the format is current."""
    changes = [sql for added_in, added in _changes(types).items() if added_in > version for sql in added]
    # If another process was quicker, this sets NULL, which fails the transaction.
    raise_version = f"UPDATE {FORMAT_TABLE} SET version = CASE version WHEN {version} THEN {FORMAT_VERSION} END"
    return [raise_version, *changes] if version < FORMAT_VERSION else []


def check_version(name: str, version: int) -> None:
    if version > FORMAT_VERSION:
        raise FormatError(
            f"{name} has format version {version}, and this release reads up to {FORMAT_VERSION}. "
            "Upgrade open-scaffold."
        )
