"""Each task's git worktree: where it is, what it is given before an agent starts, and what is kept when it goes."""
