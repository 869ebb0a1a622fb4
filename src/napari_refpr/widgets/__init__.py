"""The dock widgets: the only package that imports napari or Qt. Jobs import torch, and opening a widget does not."""
