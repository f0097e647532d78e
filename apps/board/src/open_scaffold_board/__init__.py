"""A task queue for coding agents that checks their work. It is used through `scaffold board`."""
