"""`produce`: running a recipe on a draft, and working out its patches."""
