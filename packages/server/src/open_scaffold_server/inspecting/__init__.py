"""What the inspector needs worked out from a log, so that the page never has to load one whole."""
