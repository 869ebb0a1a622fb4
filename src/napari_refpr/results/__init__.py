"""The result classes: data, with thin documented methods."""
