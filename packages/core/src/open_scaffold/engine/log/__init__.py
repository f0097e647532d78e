"""Writing and reading a session's log, and its inbox."""
