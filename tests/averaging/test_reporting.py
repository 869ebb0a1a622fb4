"""The text and the units of a result, from known images and correlations."""

from dataclasses import replace

import numpy as np
import pytest

import napari_refpr as rp
from napari_refpr.results.average import ClassAverage
from napari_refpr.schema.images import Grid

RADIUS_PX = np.hypot(*(np.indices((40, 40)) - 19.5))
RING = np.exp(-((RADIUS_PX - 10) ** 2) / 4)
LABELS = np.array([0, 0, 0, 1, 1, -1])


def make_class_average(label, **changes):
    """Return a ring with a diameter of 100 nm, in pixels of 5 nm."""
    average = ClassAverage(
        image=RING,
        symmetrized=RING,
        variance=np.ones_like(RING),
        unaligned=RING,
        poses=replace(rp.Poses.make_identity(len(LABELS)), kept=np.equal(LABELS, label)),
        frc=np.where(np.arange(21) <= 10, 1.0, -1.0),
        grid=Grid(axes="YX", pixel_size_um=(0.005, 0.005)),
    )
    return replace(average, **changes)


def test_summary_describes_each_class_in_physical_units():
    classes = [make_class_average(0, significant=True, symmetry=8), make_class_average(1)]
    average = rp.Average.from_classes(classes, labels=LABELS, duplicates=LABELS < 0)
    assert average.summary().splitlines() == [
        "2 classes contain 5 of 6 tiles.",
        "Class 0: 3 tiles. Resolution 19.4 nm (half-set FRC at 1/7 or 2σ). 8-fold symmetry. Ring diameter 100 nm.",
        "Class 1: 2 tiles. Not validated: this structure may be aligned noise. 1 duplicate excluded.",
    ]
    captions = [class_average.caption() for class_average in average.classes]
    assert captions == ["n = 3, 8-fold, resolution 19.4 nm", "n = 2, not validated"]


def test_plot_axes_are_in_physical_units():
    average = make_class_average(0)
    frc_plot = average.plot()
    assert frc_plot.label == "Spatial frequency (1/µm)"
    assert frc_plot.panels[0].curves[0].x[-1] == pytest.approx(100)  # the Nyquist frequency of 5 nm pixels
    radial_plot = average.radial_plot()
    profile = radial_plot.panels[0].curves[0]
    assert radial_plot.label == "Radius (nm)"
    assert profile.x[profile.y.argmax()] == pytest.approx(50)


def test_frc_without_a_crossing_is_not_determined():
    average = make_class_average(0, significant=True, frc=np.where(np.arange(21) <= 10, 1.0, np.nan))
    assert np.isnan([average.resolution_px, average.resolution_um]).all()
    assert average.caption() == "n = 3, resolution not determined"


def test_caption_states_that_rotation_is_not_significant():
    caption = make_class_average(0, aligned_by="centre", symmetry=8).caption()
    assert caption == "n = 3, rotation not significant, resolution 19.4 nm"


def test_two_spots_have_no_ring_diameter():
    assert make_class_average(0, image=RING * (abs(np.arange(40) - 19.5) < 3)).ring_diameter_px is None
