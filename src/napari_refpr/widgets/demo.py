"""The window of ``refpr demo``."""

import napari

from .common.base_widget import PLUGIN_NAME

WIDGET_NAMES = ("Reference", "Simulate", "Reconstruct", "Average")


def open_demo() -> napari.Viewer:
    """Open a viewer with the cell sample and all widgets, with Simulate on top."""
    viewer = napari.Viewer(title="napari-refpr")
    viewer.open_sample(PLUGIN_NAME, "cell")
    docks = {name: viewer.window.add_plugin_dock_widget(PLUGIN_NAME, name, tabify=True)[0] for name in WIDGET_NAMES}
    docks["Simulate"].raise_()
    viewer.fit_to_view()
    return viewer


def run_demo() -> None:
    open_demo()
    napari.run()
