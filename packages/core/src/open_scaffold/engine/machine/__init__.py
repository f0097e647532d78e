"""What a log means and what comes next, as pure functions. Nothing here does I/O."""
