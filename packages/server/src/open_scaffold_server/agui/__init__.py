"""AG-UI: what a front end posts, and a log as the events that it expects."""
