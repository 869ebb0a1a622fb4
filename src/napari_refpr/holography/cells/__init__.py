"""Segmentation, tracking and measurement of cells in phase images."""
