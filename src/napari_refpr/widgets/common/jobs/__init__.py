"""Running long computations off the GUI thread."""
