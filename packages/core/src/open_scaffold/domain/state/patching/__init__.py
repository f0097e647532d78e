"""JSON Patch, and the state at any position of a log."""
