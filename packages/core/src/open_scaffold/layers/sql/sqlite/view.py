"""The `events` view, for people who read a file with SQL. No code of ours uses it."""

from open_scaffold.layers.sql import shares

_STORED = "CAST(sqlar_uncompress(chunks.data, chunks.size) AS TEXT)"
_BLOCK = """SELECT CAST(sqlar_uncompress(data, size) AS TEXT) FROM block_uses JOIN blocks USING (family, name)
    WHERE log = chunks.log AND name = piece.value"""
# `blocks.py` explains outlines. A missing block leaves a character that JSON does not allow, so the query fails.
_WHOLE = f"""CASE WHEN substr({_STORED}, 1, 2) = '["' THEN (
        SELECT group_concat(CASE WHEN piece.key % 2 THEN COALESCE(({_BLOCK}), char(1)) ELSE piece.value END, '')
        FROM json_each({_STORED}) AS piece
    ) ELSE {_STORED} END"""

REPLACE_VIEW = [
    "DROP VIEW IF EXISTS events",
    f"""CREATE VIEW events AS
    SELECT part.id AS session_id,
        chunks.start + entry.key AS position,
        json_extract(entry.value, '$[0]') AS id,
        json_extract(entry.value, '$[1]') AS name,
        json_extract(entry.value, '$[2]') AS timestamp,
        json_extract(entry.value, '$[3]') AS caused_by,
        json_extract(entry.value, '$[4]') AS payload
    FROM (SELECT id, log AS source, length AS stop FROM sessions
        UNION ALL SELECT id, source, stop FROM sessions
        CROSS JOIN shares ON shares.log IN ({shares.chain("sessions.log", "0")})) AS part
    CROSS JOIN chunks ON chunks.log = part.source AND chunks.start < part.stop
    JOIN json_each({_WHOLE}) AS entry
    WHERE chunks.start + entry.key < part.stop""",
]
