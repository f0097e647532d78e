"""The one interpreter, and the effect that wraps it."""
