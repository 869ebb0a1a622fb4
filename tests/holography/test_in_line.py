import numpy as np
import pytest
from synthetic_data import compute_rms, make_cell_phantom, propagate_field

import napari_refpr as rp
from napari_refpr.schema.convergence import ConvergenceStatus

SIDE = 160
FIELD = np.exp((0.8j - 0.7) * make_cell_phantom(SIDE, np.random.default_rng(0).uniform(40, 120, (8, 2)), 6))
ILLUMINATION = 1e4 * np.outer(np.linspace(0.8, 1.2, SIDE), np.linspace(1.1, 0.9, SIDE))
OPTICS = {"wavelength_nm": 532, "pitch_um": 1.1}


def record_hologram(distance_mm, pitch_um=1.1, illumination=ILLUMINATION):
    return np.random.default_rng(0).poisson(
        illumination * abs(propagate_field(FIELD, 1000 * distance_mm, 0.532, pitch_um)) ** 2
    )


@pytest.mark.parametrize("distance_mm", [0.15, 0.3])
@pytest.mark.parametrize(
    "background", [None, np.random.default_rng(1).poisson(ILLUMINATION)], ids=["no background", "background"]
)
def test_autofocus_finds_distance_and_solver_removes_twin_image(distance_mm, background):
    measurement = rp.from_hologram(record_hologram(distance_mm), background=background, **OPTICS)
    initial = rp.reconstruct(measurement, layers=0)
    final = rp.reconstruct(measurement)
    assert measurement.optics.kind == "in-line"
    assert measurement.optics.distance_mm == pytest.approx(distance_mm, rel=0.02)
    assert final.converged
    assert compute_rms(final.amplitude * np.exp(1j * final.phase) - FIELD) < 0.2 * compute_rms(initial.image - FIELD)


def test_lens_like_bead_does_not_bias_autofocus():
    bead = np.exp(2.5j * make_cell_phantom(SIDE, [(70, 85)], 7))
    frame = np.random.default_rng(0).poisson(1e4 * abs(propagate_field(bead, 500, 0.532, 1.1)) ** 2)
    assert rp.from_hologram(frame, **OPTICS).optics.distance_mm == pytest.approx(0.5, rel=0.02)


def test_extra_iterations_do_not_amplify_unmeasured_frequencies():
    measurement = rp.from_hologram(record_hologram(0.6), distance_mm=0.6, **OPTICS)
    default_error = compute_rms(rp.reconstruct(measurement).image - FIELD)
    extended_error = compute_rms(rp.reconstruct(measurement, layers=200).image - FIELD)
    assert extended_error < 1.2 * default_error < 0.1 * compute_rms(FIELD - 1)


def test_cells_with_3_rad_phase_are_recovered():
    cells = np.exp(3j * make_cell_phantom(SIDE, np.random.default_rng(3).uniform(40, 120, (6, 2)), 10).clip(0, 1))
    frame = np.random.default_rng(0).poisson(3e3 * abs(propagate_field(cells, 400, 0.532, 1.1)) ** 2)
    assert compute_rms(
        rp.reconstruct(rp.from_hologram(frame, distance_mm=0.4, **OPTICS)).image - cells
    ) < 0.1 * compute_rms(cells - 1)


def test_sharpness_focus_is_refined_by_residual_without_thon_rings(monkeypatch):
    monkeypatch.setattr("napari_refpr.holography.thon_rings.MIN_RING_SCORE", np.inf)
    particles = np.exp(-1.5 * make_cell_phantom(SIDE, np.random.default_rng(0).uniform(40, 120, (8, 2)), 4))
    for distance_mm in (0.2, 0.21, 0.22):
        frame = np.random.default_rng(0).poisson(
            1e4 * abs(propagate_field(particles, 1000 * distance_mm, 0.532, 1.1)) ** 2
        )
        assert rp.from_hologram(frame, **OPTICS).optics.distance_mm == pytest.approx(distance_mm, rel=0.01)


def test_initial_estimate_is_backpropagated_frame():
    frame = record_hologram(0.15, illumination=1e4)
    measurement = rp.from_hologram(frame, background=1e4, distance_mm=0.15, **OPTICS)
    assert measurement.photons == pytest.approx(1e4, rel=0.4)
    assert compute_rms(rp.reconstruct_direct(measurement).data - propagate_field(frame / 1e4, -150, 0.532, 1.1)) < 0.005


def test_zero_iterations_report_iteration_limit_until_extended():
    solver = rp.Solver(rp.from_hologram(record_hologram(0.15), distance_mm=0.15, **OPTICS), layers=0)
    assert solver.result().statuses == ConvergenceStatus.ITERATION_LIMIT
    solver.extend(20)
    while not solver.done:
        solver.step()
    assert solver.result().converged


@pytest.mark.parametrize("distance_mm", [3, None])
def test_point_source_magnifies_pixel_size_and_distance(distance_mm):
    # At 1 mm from the source and 3 mm from the camera, the distance is 1 · 3 / (1 + 3) mm and the magnification 4.
    frame = record_hologram(0.75, pitch_um=2)
    measurement = rp.from_hologram(frame, wavelength_nm=532, pitch_um=8, source_mm=4, distance_mm=distance_mm)
    result = rp.reconstruct(measurement)
    assert measurement.optics.distance_mm == pytest.approx(3, rel=0.005)
    assert result.grid.pixel_size_um == pytest.approx((2, 2), rel=0.015)
    assert compute_rms(result.image - FIELD) < 0.01


def test_amplifying_specimen_is_reported_as_fringe_mismatch():
    amplifying_frame = np.random.default_rng(0).poisson(1e4 * (2 - abs(FIELD)) ** 2)
    with pytest.warns(rp.NotConvergedWarning, match="distance"):
        result = rp.reconstruct(rp.from_hologram(amplifying_frame, kind="in-line", distance_mm=0.001, **OPTICS))
    assert result.statuses == ConvergenceStatus.FRINGE_MISMATCH


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "in-line hologram requires the wavelength"),
        ({"kind": "in-line", "distance_mm": 0}, "`distance_mm` must be non-zero"),
        ({"kind": "off-axis"}, "No carrier fringes"),
        ({"distance_mm": 5, "source_mm": 4}, "`distance_mm` must be less than `source_mm`"),
        ({"background": np.ones((9, 9))}, "`background` must be 160 × 160 px like the frames; got 9 × 9"),
    ],
)
def test_invalid_input_names_parameter(settings, message):
    with pytest.raises(rp.InputError, match=message):
        rp.from_hologram(record_hologram(0.15), **settings)


def test_dry_mass_rejects_cell_wider_than_phase_transfer_limit():
    result = rp.reconstruct(rp.from_hologram(rp.sample("in-line"), wavelength_nm=532, distance_mm=1), layers=2)
    labels = np.zeros(result.image.shape, int)
    labels[:30, :30] = 1
    assert list(result.dry_mass_pg(labels)) == [1]
    labels[:60, :60] = 1
    with pytest.raises(rp.InputError, match="wider than 46 px"):
        result.dry_mass_pg(labels)
