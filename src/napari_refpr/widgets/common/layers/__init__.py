"""Reading images from napari layers, and displaying results as layers."""
