"""Stores, buses and recorders, and `open_runtime`, which wires them."""
