"""Iterative reconstruction of the target from the counts."""
