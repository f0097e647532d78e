"""What users build: immutable definitions, checked when they are made."""
