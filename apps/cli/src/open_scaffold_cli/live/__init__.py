"""A session on the terminal while it runs: its story, its questions and Ctrl-C."""
