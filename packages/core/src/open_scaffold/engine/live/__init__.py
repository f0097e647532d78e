"""A session while this process runs it, and those who watch it."""
