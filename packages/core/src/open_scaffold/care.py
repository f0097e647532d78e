"""Data care for a local database."""

from open_scaffold.layers.care import backup_database, check_database, restore_database, vacuum_database
from open_scaffold.layers.database import database_file

__all__ = ["backup_database", "check_database", "database_file", "restore_database", "vacuum_database"]
