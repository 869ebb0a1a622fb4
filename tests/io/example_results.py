"""A small result of each type, with every field set. Their values are fixed, and equal those in released/2."""

from dataclasses import fields, is_dataclass, replace

import numpy as np

import napari_refpr as rp
from napari_refpr.schema.calibration import CalibrationSettings
from napari_refpr.schema.images import Grid
from napari_refpr.schema.optics import Alignment, Blur, FarField, Hologram
from napari_refpr.schema.value_map import ValueMap


def make_ramp(*shape, max_value=1, dtype=np.float32):
    return np.linspace(0, max_value, int(np.prod(shape))).reshape(shape).astype(dtype)


def make_complex_ramp(*shape):
    return np.exp(1j * make_ramp(*shape, max_value=9)) * (1 + make_ramp(*shape))


GRID = Grid(
    axes="ZCYX",
    pixel_size_um=(0.2, 0.1),
    z_step_um=0.5,
    origin=(1, 2),
    position_um=(1, -2, 3),
    channel_names=("DAPI", 'α <"&">'),
)
PLANE_GRID = GRID.replace(axes="YX", channel_names=())
PROVENANCE = {"mine": {"note": '<b>&amp;"é"</b>', "type": "Grid", "list": [1, None]}}
PHASE_VALUE_MAP = ValueMap(high=100, specimen="phase", max_phase=3)
CHANNEL_VALUE_MAP = ValueMap(low=(0, -5), high=(10, 200), outlier_count=2)
REFERENCE = rp.Reference(make_ramp(4, 6), make_ramp(2, 3), None, PROVENANCE, (5, 4), PHASE_VALUE_MAP)
OPTICS = FarField(
    alignment=Alignment(centre=(4.5, 6), period=(8, 12.5), defocus=0.1),
    blur=Blur(pixel_width=1, coherence=0.2),
    has_phase_drift=True,
    pitch_um=6.5,
)
OFF_AXIS = Hologram(kind="off-axis", wavelength_nm=532, pitch_um=0.1, carrier=(0.25, -0.3), pupil=0.1, central_band=0.2)
CALIBRATION = rp.Calibration(
    rp.Reference(make_complex_ramp(4, 6), pixel_size_um=(5, 4)),
    REFERENCE,
    OPTICS,
    CalibrationSettings(orientation="turned 90°", centre=(4.5, 6), gain=2, photons=50, exposures=(8, 1)),
    1,
    0.9,
    0.01,
    ("The camera is turned.", "The gain is 2."),
)
LABELS = np.array([0, 1, 0, -1])
POSES = rp.Poses(
    make_ramp(4, max_value=6), make_ramp(4, 2), LABELS < 0, LABELS == 0, make_ramp(4), 1 + make_ramp(4, max_value=0.1)
)
SECOND_CLASS = rp.Average(
    *(make_ramp(2, 6, 6, max_value=max_value) for max_value in (5, 6, 7, 8)),
    replace(POSES, kept=LABELS == 1),
    grid=GRID.replace(axes="CYX"),
    aligned_by="centre",
    labels=LABELS,
)

RESULTS = {
    "stack": rp.ImageStack(make_ramp(3, 2, 4, 6, max_value=4000, dtype=np.uint16), GRID, "cells", {"gamma": 0.5}),
    "reference": REFERENCE,
    "reference beside": rp.Reference(make_complex_ramp(4, 9), window=(0, 0, 4, 4)),
    "calibration": CALIBRATION,
    "measurement": rp.Measurement(
        make_ramp(2, 2, 2, 8, 12, max_value=4000, dtype=np.uint16),
        CALIBRATION.reference,
        50,
        optics=OPTICS,
        detector=rp.Detector(preset="16-bit sCMOS", exposures=(8, 1), binning=2),
        noise_model="signal-dependent",
        model_tolerance=0.01,
        mask=make_ramp(8, 12) > 0.9,
        illumination=make_ramp(8, 12),
        stray_light=make_ramp(8, 12, max_value=0.1),
        value_map=CHANNEL_VALUE_MAP,
        grid=GRID,
        is_ideal=True,
        calibration=CALIBRATION,
        blank=make_ramp(3, 8, 12),
        flat=make_ramp(4, 8, 12),
        provenance=PROVENANCE,
    ),
    **{
        f"{optics.kind} hologram": rp.Measurement(
            make_ramp(8, 12), rp.Reference(make_complex_ramp(8, 12)), optics=optics, grid=PLANE_GRID
        )
        for optics in (
            OFF_AXIS,
            Hologram(kind="in-line", wavelength_nm=405, pitch_um=2, distance_mm=1, source_mm=5),
            Hologram(kind="fresnel", wavelength_nm=633, pitch_um=6.5, focal_mm=100),
        )
    },
    "reconstruction": rp.Reconstruction(
        make_ramp(2, 2, 4, 6, max_value=10),
        make_ramp(3, 2, 2),
        make_ramp(2, 2, max_value=8, dtype=np.uint8),
        make_ramp(3, 2, 2, 4, 6),
        CHANNEL_VALUE_MAP,
        GRID,
        PROVENANCE,
        make_ramp(2, 2, 4, 6, max_value=0.1),
        ((0, "search"), (2, "prior")),
        is_ideal=True,
    ),
    "phase": rp.Reconstruction(
        make_ramp(4, 6, max_value=100), make_ramp(1), np.zeros((), np.uint8), value_map=PHASE_VALUE_MAP, grid=PLANE_GRID
    ),
    "field": rp.Reconstruction(
        make_complex_ramp(2, 4, 6),
        make_ramp(2, 2),
        np.zeros(2, np.uint8),
        value_map=ValueMap(specimen="complex"),
        grid=Grid(axes="TYX", time_step_s=2),
        hologram=OFF_AXIS,
    ),
    "average": rp.Average(
        *(make_ramp(2, 6, 6, max_value=max_value) for max_value in (1, 2, 3, 4)),
        POSES,
        POSES.rotate_frame(1),
        make_ramp(2, 4),
        True,
        8,
        make_ramp(2, 5),
        make_ramp(3, 2, 6, 6),
        SECOND_CLASS.grid,
        PROVENANCE,
        "detail",
        4,
        LABELS,
        LABELS < 0,
        1 + make_ramp(4),
        make_ramp(4, max_value=0.2),
        make_ramp(2, 6, 6, max_value=9),
        (SECOND_CLASS,),
    ),
}


def assert_deep_equal(actual, expected):
    if isinstance(expected, np.ndarray):
        assert (actual.shape, actual.dtype.name) == (expected.shape, expected.dtype.name)
        np.testing.assert_allclose(actual, expected, rtol=1e-5 * (expected.dtype.kind == "c"))
        return
    assert type(actual) is type(expected)
    if is_dataclass(expected):
        for field in fields(expected):
            assert_deep_equal(getattr(actual, field.name), getattr(expected, field.name))
    elif isinstance(expected, tuple):
        for pair in zip(actual, expected, strict=True):
            assert_deep_equal(*pair)
    else:
        assert actual == expected
