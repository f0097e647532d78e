"""What stands between a model and the user's files."""
