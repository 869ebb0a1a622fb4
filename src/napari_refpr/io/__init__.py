"""Readers and writers of images, tables, figures and saved results."""
