"""Read a source once, into a temporary store of tokenized segments."""
