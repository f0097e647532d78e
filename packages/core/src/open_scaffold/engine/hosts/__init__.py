"""What sets a session running: the `execute` handle, and workers."""
