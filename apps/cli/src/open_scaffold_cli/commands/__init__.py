"""The built-in commands. `root.py` lists them, each with the first line of its help."""
