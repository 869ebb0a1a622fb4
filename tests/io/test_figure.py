"""The scale bars of saved figures."""

import numpy as np
import pytest
from matplotlib_scalebar.scalebar import ScaleBar

import napari_refpr as rp
from napari_refpr.io.figure import FigureChannel, FigurePanel


@pytest.mark.parametrize(
    ("pixel_size_um", "expected_label", "expected_length_px"),
    [((0.5, 0.2), (5, "um"), 25), ((0.002, 0.002), (50, "nm"), 25), (None, (25, "px"), 25)],
)
def test_scale_bar_length_follows_pixel_width(pixel_size_um, expected_label, expected_length_px, tmp_path, monkeypatch):
    figures = []

    def capture_figure(figure, path, **options):
        figures.append(figure)
        path.touch()

    monkeypatch.setattr("matplotlib.figure.Figure.savefig", capture_figure)
    panel = FigurePanel("Title", [FigureChannel(np.eye(40, 100), (0, 1))], pixel_size_um)
    rp.save_figure([panel], tmp_path / "figure.png")
    figures[0].draw_without_rendering()
    [scale_bar] = figures[0].findobj(ScaleBar)
    assert (scale_bar.info.value, scale_bar.info.units.replace("µ", "u")) == expected_label
    assert scale_bar.info.length_px == pytest.approx(expected_length_px)
