"""Choosing output files, and converting the displayed panels to a figure."""
