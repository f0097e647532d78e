"""The link to libSQL, on libsql-client."""
