import numpy as np
import pytest
import tifffile
from synthetic_data import make_smooth_images
from window import Window


@pytest.fixture
def window(make_napari_viewer, qtbot, monkeypatch, working_directory):
    window = Window(make_napari_viewer(), monkeypatch.setattr)
    yield window
    for widget in window.widgets:
        widget.release_resources()
    window.wait_for_jobs()
    assert not window.errors


@pytest.fixture
def cells(working_directory):
    """A calibrated z-stack, in cells.tif."""
    stack = (100 + 3000 * make_smooth_images(5, 24, 30)).astype(np.uint16)
    tifffile.imwrite("cells.tif", stack, imagej=True, resolution=(4, 4), metadata={"axes": "ZYX", "unit": "um"})
    return stack


@pytest.fixture(autouse=True)
def log_unexpected_errors(caplog):
    caplog.set_level("DEBUG", "napari_refpr")
