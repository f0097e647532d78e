"""The GRANT statements that a user lacks."""

from __future__ import annotations

from collections.abc import Sequence

from psycopg.sql import SQL, Identifier

from open_scaffold.layers.sql.postgres.connection import Connection
from open_scaffold.layers.sql.upgrades import FORMAT_TABLE

TO_READ = ("SELECT",)
TO_WRITE = ("SELECT", "INSERT", "UPDATE", "DELETE")

_LACKING = """
WITH space AS (SELECT oid FROM pg_namespace WHERE nspname = '{schema}'),
tables AS (SELECT oid, relname FROM pg_class WHERE relnamespace = (SELECT oid FROM space) AND relkind = 'r'),
lacking (step, kind, name, privileges) AS (
    SELECT 1, 'DATABASE', quote_ident(current_database()), 'CREATE'
    WHERE {creating} AND NOT EXISTS (SELECT FROM space) AND NOT has_database_privilege(current_database(), 'CREATE')
    UNION ALL
    SELECT 2, 'SCHEMA', '{schema}', string_agg(privilege, ', ' ORDER BY privilege)
    FROM space, unnest(ARRAY['USAGE', 'CREATE']) AS privilege
    WHERE NOT has_schema_privilege(oid, privilege)
        AND (privilege = 'USAGE' OR {creating} AND NOT EXISTS (SELECT FROM tables))
    GROUP BY oid
    UNION ALL
    SELECT 3, 'TABLE', '{schema}.' || quote_ident(relname), string_agg(privilege, ', ' ORDER BY place)
    FROM tables, unnest(ARRAY{privileges}) WITH ORDINALITY AS needed (privilege, place)
    WHERE NOT has_table_privilege(oid, privilege) AND (privilege = 'SELECT' OR relname <> '{format_table}')
    GROUP BY relname
)
SELECT format('GRANT %s ON %s %s TO %I;', privileges, kind, string_agg(name, ', ' ORDER BY name), current_user)
FROM lacking GROUP BY step, kind, privileges ORDER BY step, privileges
"""


def to_connect(database: str, user: str) -> str:
    return SQL("GRANT CONNECT ON DATABASE {} TO {};").format(Identifier(database), Identifier(user)).as_string()


def lacking(connection: Connection, schema: str, privileges: Sequence[str]) -> str:
    """Statements to run as they are; empty if none is needed. One who writes also creates the tables, if none exist."""
    sql = _LACKING.format(
        schema=schema, format_table=FORMAT_TABLE, privileges=list(privileges), creating="INSERT" in privileges
    )
    return " ".join(grant for (grant,) in connection.send(sql.encode())[0])
