"""The Reconstruct widget: from frames or holograms to an image, one iteration at a time."""
