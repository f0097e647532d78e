"""Today's code against a stored session."""
