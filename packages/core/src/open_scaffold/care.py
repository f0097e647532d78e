"""Data care: where a database is, and looking after a local one."""

from open_scaffold.engine.admin.exports import export_file
from open_scaffold.layers.care import backup_database, check_database, restore_database, vacuum_database
from open_scaffold.layers.database import database_file, default_database

__all__ = [
    "backup_database",
    "check_database",
    "database_file",
    "default_database",
    "export_file",
    "restore_database",
    "vacuum_database",
]
