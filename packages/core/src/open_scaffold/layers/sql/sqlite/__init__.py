"""The driver for local files, on the standard library's sqlite3."""
