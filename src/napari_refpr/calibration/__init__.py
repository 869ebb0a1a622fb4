"""Calibration: from the raw frames of a far-field bench to a Measurement."""
