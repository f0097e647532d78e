"""What can be done to a session without its workflow's code."""
