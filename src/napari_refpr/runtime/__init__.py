"""Exceptions, message formatting, progress reporting and memory limits, which every other package uses."""
