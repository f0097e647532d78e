"""For each type that can be stored, how it is checked, written and read back."""
