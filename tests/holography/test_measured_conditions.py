"""Holograms with the imperfections of measured ones."""

import numpy as np
import pytest
from synthetic_data import compute_rms, make_cell_phantom, propagate_field

import napari_refpr as rp
from napari_refpr.reporting.instrument import describe_hologram
from napari_refpr.schema.convergence import ConvergenceStatus

SIDE = 128
ROWS, COLUMNS = np.indices((SIDE, SIDE))
SQUARED_RADIUS = (ROWS / 64 - 1) ** 2 + (COLUMNS / 64 - 1) ** 2
PHASE = 2 * make_cell_phantom(SIDE, [(45, 50), (85, 80)], 20)
FIELD = np.exp(1j * PHASE)
PARTICLES = np.exp((0.8j - 0.7) * make_cell_phantom(SIDE, np.random.default_rng(0).uniform(30, 100, (8, 2)), 5))
OPTICS = {"wavelength_nm": 532, "pitch_um": 1.1}


def record_off_axis(field=FIELD, carrier=(0.25, -0.23), photons=1e4, seed=0):
    wave = 1.3 * np.exp(-2j * np.pi * (carrier[0] * ROWS + carrier[1] * COLUMNS))
    return np.random.default_rng(seed).poisson(photons * abs(field + wave) ** 2)


def record_in_line(distance_um=200, photons=1e4):
    return np.random.default_rng(0).poisson(photons * abs(propagate_field(PARTICLES, distance_um, 0.532, 1.1)) ** 2)


def compute_phase_error(result, expected=PHASE):
    return compute_rms((result.phase - expected)[..., 8:-8, 8:-8])


@pytest.mark.parametrize("method", ["direct", "default"])
def test_non_telecentric_curvature_is_removed_and_reported(method):
    measurement = rp.from_hologram(record_off_axis(FIELD * np.exp(12j * SQUARED_RADIUS)))
    result = rp.reconstruct(measurement, method=method)
    assert result.converged
    assert compute_phase_error(result) < 0.02
    assert np.median(result.amplitude) == pytest.approx(1, abs=0.02)
    assert measurement.optics.curvature_rad == pytest.approx(24, rel=0.03)
    assert "rad of curvature" in describe_hologram(measurement.optics)


def test_filter_excludes_conjugate_sideband_across_nyquist_frequency():
    measurement = rp.from_hologram(record_off_axis(carrier=(0, 0.42)))
    assert measurement.optics.pupil <= 0.081
    assert compute_phase_error(rp.reconstruct(measurement)) < 0.05


def test_opaque_specimen_is_focused():
    bars = ((ROWS // 8 % 2 == 0) & (abs(ROWS - 64) < 30) & (abs(COLUMNS - 64) < 20)).astype(float)
    frame = record_off_axis(propagate_field(bars + 0j, 300, 0.532, 1.1))
    measurement = rp.from_hologram(frame, **OPTICS)
    result = rp.reconstruct(measurement)
    assert abs(measurement.optics.distance_mm) == pytest.approx(0.3, rel=0.1)
    assert np.corrcoef(result.amplitude.ravel(), bars.ravel())[0, 1] > 0.85


def test_cell_that_covers_most_of_frame_is_not_fitted_as_background():
    phase = 2 * (1 - SQUARED_RADIUS / 0.8).clip(0)
    assert compute_phase_error(rp.reconstruct(rp.from_hologram(record_off_axis(np.exp(1j * phase)))), phase) < 0.03


def test_background_mask_defines_zero_phase():
    phase = 1.5 * np.tanh(6 * (SQUARED_RADIUS - 0.1).clip(0))  # only the centre is empty
    frame = record_off_axis(np.exp(1j * phase))
    measurement = rp.from_hologram(
        frame, carrier=(0.25, -0.23), background_mask=SQUARED_RADIUS < 0.08, background_fit="offset"
    )
    assert compute_phase_error(rp.reconstruct(measurement), phase) < 0.03


def test_background_fit_none_keeps_offset():
    measurement = rp.from_hologram(
        record_off_axis(FIELD * np.exp(0.7j)), background=record_off_axis(1, seed=1), background_fit="none"
    )
    assert compute_phase_error(rp.reconstruct(measurement), PHASE + 0.7) < 0.02


@pytest.mark.parametrize("phase_sign", [1, -1])
def test_phase_sign_selects_sideband(phase_sign):
    result = rp.reconstruct(rp.from_hologram(record_off_axis(), phase_sign=phase_sign), method="direct")
    assert compute_phase_error(result, phase_sign * PHASE) < 0.02


def test_background_exposure_does_not_matter():
    result = rp.reconstruct(rp.from_hologram(record_off_axis(), background=record_off_axis(1, photons=500, seed=1)))
    assert compute_phase_error(result) < 0.02
    assert np.median(result.amplitude) == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize("prior", [False, True])
def test_objective_never_rises_where_sideband_overlaps_zero_order(prior):
    texture = np.random.default_rng(0).normal(0, 0.8, (SIDE, SIDE)) * (PHASE > 0)
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.fftfreq(SIDE))
    field = np.fft.ifft2(np.fft.fft2(FIELD * np.exp(1j * texture)) * (frequency < 0.22))
    measurement = rp.from_hologram(record_off_axis(field), background=record_off_axis(1, seed=1), pupil=0.22)
    result = rp.reconstruct(measurement, prior=prior, keep_layers=True)
    assert result.residuals[-1] < 0.5 * result.residuals[0]
    assert (np.diff(result.residuals) <= 1e-6).all()
    np.testing.assert_array_equal(result.stack[0], rp.reconstruct(measurement, method="direct").image)


def test_series_survives_drift_and_dark_and_empty_frames():
    carriers = [(0.25, -0.23 + fringe_count / SIDE) for fringe_count in (-0.5, 0, 0, 0.5)]
    fields = [FIELD, 1, 1, FIELD * np.exp(2j)]
    frames = np.stack([record_off_axis(field, carrier) for field, carrier in zip(fields, carriers, strict=True)])
    frames[1] = 0
    with pytest.warns(rp.NotConvergedWarning, match="no signal"):
        result = rp.reconstruct(rp.from_hologram(frames))
    assert result.statuses.tolist() == [0, ConvergenceStatus.NO_SIGNAL, ConvergenceStatus.NO_SIGNAL, 0]
    assert compute_phase_error(result)[[0, 3]].max() < 0.02


@pytest.mark.parametrize("value", [0, 60_000])
def test_dead_and_hot_pixels_are_ignored(value):
    frame = record_off_axis(photons=300).astype(np.uint16)
    expected = rp.reconstruct(rp.from_hologram(frame), method="direct").phase
    frame[[30, 50, 90], [40, 100, 20]] = value
    measurement = rp.from_hologram(frame)
    assert measurement.mask[[30, 50, 90], [40, 100, 20]].all()
    assert compute_phase_error(rp.reconstruct(measurement, method="direct"), expected) < 0.01


def test_dark_level_and_saturation_are_corrected():
    frame = (record_in_line() * 0.019 + 50).round().clip(0, 255).astype(np.uint8)
    measurement = rp.from_hologram(frame, dark=50, distance_mm=0.2, **OPTICS)
    assert measurement.instrument.detector.saturation == pytest.approx(205, abs=1)
    assert compute_rms(rp.reconstruct(measurement).image - PARTICLES) < 0.15 * compute_rms(PARTICLES - 1)


def test_medium_index_scales_distance_but_not_optical_path():
    frame = record_off_axis(propagate_field(FIELD, 300, 0.532 / 1.333, 1.1))
    measurement = rp.from_hologram(frame, medium_index=1.333, **OPTICS)
    assert measurement.optics.distance_mm == pytest.approx(0.3, rel=0.05)
    assert rp.reconstruct(measurement).optical_path_nm.max() == pytest.approx(2 / (2 * np.pi) * 532, rel=0.03)
    distances_mm, costs = np.array(measurement.optics.focus_curve).T
    assert distances_mm.min() < -1 < 1 < distances_mm.max()
    assert distances_mm[costs.argmin()] == pytest.approx(0.3, rel=0.05)


def test_anisotropic_pixels_are_propagated_and_kept():
    squared_frequency = np.fft.fftfreq(SIDE, 2.0)[:, None] ** 2 + np.fft.fftfreq(SIDE, 1.0) ** 2
    field = np.fft.ifft2(np.fft.fft2(FIELD) * np.exp(-1j * np.pi * 0.532 * 500 * squared_frequency))
    frames = rp.calibrated(record_off_axis(field), pixel_size_um=(2, 1))
    result = rp.reconstruct(rp.from_hologram(frames, wavelength_nm=532, distance_mm=0.5))
    assert result.grid.pixel_size_um == (2, 1)
    assert compute_phase_error(result) < 0.02


def test_focus_region_selects_object():
    near, far = (np.exp((1j - 0.7) * make_cell_phantom(SIDE, [center], 9)) for center in [(30, 30), (95, 95)])
    field = propagate_field(near, 100, 0.532, 1.1) * propagate_field(far, 250, 0.532, 1.1)
    for region, expected_mm in ((0, 60, 0, 60), 0.1), ((65, 128, 65, 128), 0.25):
        optics = rp.from_hologram(record_off_axis(field), focus_region=region, **OPTICS).optics
        assert optics.distance_mm == pytest.approx(expected_mm, abs=0.035)


def test_in_line_distance_can_be_negative():
    assert rp.from_hologram(record_in_line(-200), **OPTICS).optics.distance_mm == pytest.approx(-0.2, rel=0.03)


def test_weak_stray_fringes_leave_hologram_in_line():
    frame = record_in_line() * (1 + 0.04 * np.cos(ROWS + COLUMNS))
    optics = rp.from_hologram(frame, distance_mm=0.2, **OPTICS).optics
    assert (optics.kind, optics.alternative_kind) == ("in-line", None)


def test_frames_that_fit_two_geometries_are_flagged_until_one_is_given():
    frame = record_in_line() * (1 + 0.2 * np.cos(ROWS + COLUMNS))
    measurement = rp.from_hologram(frame, distance_mm=0.2, **OPTICS)
    assert rp.reconstruct(measurement, layers=0).statuses == ConvergenceStatus.GEOMETRY_AMBIGUOUS
    assert rp.from_hologram(frame, distance_mm=0.2, source_mm=1e3, **OPTICS).optics.alternative_kind is None


def test_numerical_aperture_sets_filter_radius():
    optics = rp.from_hologram(
        record_off_axis(), numerical_aperture=0.05, medium_index=1.3, distance_mm=0, **OPTICS
    ).optics
    assert optics.pupil == pytest.approx(0.05 * 1.1 / 0.532)


@pytest.mark.parametrize(("distance_mm", "kind"), [(np.inf, "fourier"), (500, "fresnel")])
def test_diffuse_object_is_focused_up_to_infinity(distance_mm, kind, rng):
    reflectance = (abs(ROWS - 30) < 16) & (abs(COLUMNS - 34) < 16) & ((ROWS // 8 + COLUMNS // 8) % 2 == 0)
    wave = np.fft.fft2(np.fft.ifftshift(reflectance * np.exp(2j * np.pi * rng.random(reflectance.shape))))
    wave = np.fft.fftshift(wave) * np.exp(-1j * np.pi * (64 * 7) ** 2 * SQUARED_RADIUS / (633 * distance_mm))
    measurement = rp.from_hologram(
        rng.poisson(1e4 * abs(1 + 0.3 * wave / wave.std()) ** 2), wavelength_nm=633, pitch_um=7
    )
    result = rp.reconstruct(measurement)
    assert measurement.optics.kind == kind
    assert measurement.optics.distance_mm == pytest.approx(500 * (kind == "fresnel"), rel=0.1)
    assert result.converged
    assert result.amplitude.size < reflectance.size / 4
    assert np.sum(result.amplitude > result.amplitude.max() / 2) == pytest.approx(reflectance.sum(), rel=0.1)


def test_noise_is_not_a_converged_fresnel_hologram(rng):
    measurement = rp.from_hologram(rng.poisson(1e4, (SIDE, SIDE)), kind="fresnel", distance_mm=100, **OPTICS)
    assert rp.reconstruct(measurement, layers=1).statuses == ConvergenceStatus.NO_SIGNAL


def test_speckle_has_no_distinct_focus(rng):
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.fftfreq(SIDE))
    speckle = np.fft.ifft2(np.exp(2j * np.pi * rng.random((SIDE, SIDE))) * (frequency < 0.12))
    measurement = rp.from_hologram(record_off_axis(1 + 0.3 * speckle / speckle.std()), **OPTICS)
    assert rp.reconstruct(measurement, layers=1).statuses == ConvergenceStatus.FOCUS_UNCERTAIN


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"phase_sign": 0}, "`phase_sign` must be 1, -1 or None; got 0"),
        ({"focus_region": (0, 10, 0, 200)}, r"`focus_region` must be .* got \(0, 10, 0, 200\)"),
        ({"background_mask": np.zeros((SIDE, SIDE))}, "`background_mask` must be nonzero"),
        ({"background_mask": np.ones((9, 9))}, "`background_mask` must be 128 × 128"),
        ({"background": record_off_axis(1, carrier=(0.25, 0.2))}, "`background` must have the fringes of the frames"),
        ({"dark": 1e6}, "mean must be positive"),
        ({"source_mm": 5, "pupil": 0.1}, "`source_mm` is for in-line holograms and `pupil`"),
        ({"numerical_aperture": 1.4, **OPTICS}, "`numerical_aperture`=1.4 gives a filter radius"),
    ],
)
def test_invalid_setting_names_parameter(settings, message):
    with pytest.raises(rp.InputError, match=message):
        rp.from_hologram(record_off_axis(), **settings)


@pytest.mark.filterwarnings("ignore:Not converged")
def test_direct_method_requires_hologram_or_aperture():
    target = PHASE[30:62, 30:62] / 2
    with pytest.raises(rp.InputError, match="pinhole, slit or block"):
        rp.reconstruct(rp.simulate(target, rp.make_reference(target.shape)), method="direct")
    measurement = rp.simulate(target, rp.make_reference(target.shape, kind="pinhole"))
    assert compute_rms(rp.reconstruct(measurement, method="direct").image - target) < 1e-3
    with pytest.raises(rp.InputError, match="`layers` must be None or 0; got 3"):
        rp.reconstruct(measurement, method="direct", layers=3)


@pytest.mark.parametrize("distance_mm", [0.4, -0.4])
def test_sign_of_given_off_axis_distance_follows_sideband(distance_mm):
    frame = record_off_axis(propagate_field(FIELD, -400, 0.532, 1.1))
    measurement = rp.from_hologram(frame, distance_mm=distance_mm, **OPTICS)
    assert measurement.optics.distance_mm == -0.4
    assert compute_phase_error(rp.reconstruct(measurement)) < 0.02


def test_noise_free_in_line_measurement_is_solved():
    measurement = rp.from_hologram(record_in_line(), distance_mm=0.2, **OPTICS).replace_instrument(photons=None)
    measurement.counts = abs(propagate_field(PARTICLES, 200, 0.532, 1.1)) ** 2 * measurement.instrument.detector.gain
    assert compute_rms(rp.reconstruct(measurement).image - PARTICLES) < 0.2 * compute_rms(PARTICLES - 1)
