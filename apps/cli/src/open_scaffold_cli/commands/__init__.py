"""The built-in commands. `listing.py` lists them, each with the first line of its help."""
