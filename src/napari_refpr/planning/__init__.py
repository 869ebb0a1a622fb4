"""Simulated experiments: dose sweeps, tolerance analyses and comparisons of references."""
