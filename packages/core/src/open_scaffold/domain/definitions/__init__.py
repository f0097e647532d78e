"""What users build: immutable definitions, checked when they are made."""

from open_scaffold.domain.definitions import human

__all__ = ["human"]
