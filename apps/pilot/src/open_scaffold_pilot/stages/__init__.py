"""The workflows of a mission."""
