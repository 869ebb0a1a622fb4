"""Priors on the target: constraints and denoisers."""
