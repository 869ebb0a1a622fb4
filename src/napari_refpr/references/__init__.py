"""Construction and learning of reference patterns."""
