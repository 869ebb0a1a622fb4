"""Quantities that are measured on images."""
