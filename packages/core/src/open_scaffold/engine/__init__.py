"""The interpreter. It is always handed a Runtime, and knows services but never layers."""
