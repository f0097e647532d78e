"""Values and their schemas, to and from the form that the log holds."""
