"""Numerical routines on plain arrays and tensors, with no knowledge of instruments or results."""
