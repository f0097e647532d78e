"""Values only: definitions, events, errors, state and drafts. No I/O."""
