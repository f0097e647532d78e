"""The tables that a database server holds beside the common ones."""


def tables(*, commit_number: str) -> list[str]:
    """`commit_number` is the type of a column that fills itself, from which a reader can tell what is new."""
    return [
        "CREATE TABLE owners (owner TEXT NOT NULL PRIMARY KEY, renewed_at BIGINT NOT NULL)",
        f"""CREATE TABLE commits (
            number {commit_number},
            writer TEXT NOT NULL,
            serial BIGINT NOT NULL,
            made_at BIGINT NOT NULL,
            sessions TEXT,
            refused TEXT NOT NULL,
            UNIQUE (writer, serial)
        )""",
    ]
