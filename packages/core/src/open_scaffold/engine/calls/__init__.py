"""Doing the work: one attempt of each kind of call. `kinds.py` has the table of them."""
