"""The Protocols that the engine runs against."""
