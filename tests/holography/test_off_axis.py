from dataclasses import replace

import dask.array
import numpy as np
import pytest
from scipy import ndimage
from synthetic_data import compute_rms, make_cell_phantom, make_smooth_images, propagate_field

import napari_refpr as rp

SIDE = 160
CARRIER = (0.25, -0.23)
ROWS, COLUMNS = np.indices((SIDE, SIDE))
CELLS = make_cell_phantom(SIDE, [(55, 60), (110, 105)], 26)
REFERENCE_WAVE = 1.3 * np.exp(-2j * np.pi * (CARRIER[0] * ROWS + CARRIER[1] * COLUMNS) + 1e-4j * (ROWS**2 + COLUMNS**2))
OPTICS = {"wavelength_nm": 532, "pitch_um": 0.5}


def record_hologram(field, wave=REFERENCE_WAVE, seed=0):
    return np.random.default_rng(seed).poisson(1e4 * abs(field + wave) ** 2)


BACKGROUND = record_hologram(1, seed=1)


def reconstruct_phase(frames, **settings):
    return rp.reconstruct(rp.from_hologram(frames, **settings)).phase


@pytest.mark.parametrize("wave", [REFERENCE_WAVE, REFERENCE_WAVE.conj()], ids=["original", "conjugate"])
@pytest.mark.parametrize("has_background", [True, False])
def test_multi_cycle_phase_is_unwrapped_and_positive(wave, has_background):
    background = record_hologram(1, wave, seed=1) if has_background else None
    measurement = rp.from_hologram(record_hologram(np.exp((8j - 0.2) * CELLS), wave), background=background)
    result = rp.reconstruct(measurement)
    assert measurement.optics.kind == "off-axis"
    assert np.abs(measurement.optics.carrier) == pytest.approx(np.abs(CARRIER), abs=0.005)
    assert result.converged
    assert compute_rms(result.phase - 8 * CELLS) < 0.03
    assert compute_rms(result.amplitude - np.exp(-0.2 * CELLS)) < 0.02


def test_iterations_recover_detail_beyond_sideband_filter():
    textured_field = np.exp(CELLS * (3j + (3j - 1) * make_smooth_images(SIDE, SIDE)))
    frequency = np.hypot(np.fft.fftfreq(SIDE)[:, None], np.fft.fftfreq(SIDE))
    field = np.fft.ifft2(np.fft.fft2(textured_field) * (frequency < 0.22))
    measurement = rp.from_hologram(record_hologram(field), background=BACKGROUND)
    initial_error = compute_rms(rp.reconstruct(measurement, layers=0).image - field)
    final_error = compute_rms(rp.reconstruct(measurement).image - field)
    assert final_error < 0.6 * initial_error


def test_background_corrects_beam_aberration():
    aberration = ndimage.gaussian_filter(make_smooth_images(SIDE, SIDE), 4)
    wave = REFERENCE_WAVE * np.exp(0.2j * (aberration - aberration.mean()) / aberration.std())
    assert (
        compute_rms(
            reconstruct_phase(record_hologram(np.exp(2j * CELLS), wave), background=record_hologram(1, wave, seed=1))
            - 2 * CELLS
        )
        < 0.03
    )


def test_ramp_relative_to_background_is_kept_unless_plane_is_fitted():
    frame = record_hologram(np.exp(2j * CELLS), REFERENCE_WAVE * np.exp(0.01j * ROWS))
    measurement = rp.from_hologram(frame, background=BACKGROUND)
    assert measurement.optics.tilt_rad == pytest.approx(0.01 * SIDE, rel=0.03)
    assert np.std(rp.reconstruct(measurement).phase - 2 * CELLS + 0.01 * ROWS) < 0.03
    assert compute_rms(reconstruct_phase(frame, background=BACKGROUND, background_fit="plane") - 2 * CELLS) < 0.03


@pytest.mark.parametrize("distance_mm", [0, 0.04, -0.04])
def test_autofocus_finds_distance(distance_mm):
    field = np.exp((1j - 0.7) * make_cell_phantom(SIDE, [(50, 60), (80, 110), (110, 70)], 9))
    frame = record_hologram(propagate_field(field, 1000 * distance_mm, 0.532, 0.5))
    measurement = rp.from_hologram(frame, background=BACKGROUND, **OPTICS)
    assert measurement.optics.distance_mm == pytest.approx(distance_mm, abs=0.004)


@pytest.fixture(scope="module")
def time_series():
    """A moving cell, with a phase drift of 2 rad per frame between the beams."""
    phases = np.array([7 * make_cell_phantom(SIDE, [(70, 60 + 10 * time)], 26) for time in range(4)])
    frames = np.array(
        [record_hologram(np.exp(1j * (phase + 2 * time)), seed=time) for time, phase in enumerate(phases)]
    )
    return phases, rp.from_hologram(frames, background=BACKGROUND, distance_mm=0, **OPTICS)


def test_phase_is_continuous_in_time(time_series):
    phases, measurement = time_series
    assert compute_rms(rp.reconstruct(measurement).phase - phases).max() < 0.03


def test_lazy_phase_equals_eager_phase_for_any_chunking(time_series):
    measurement = time_series[1]
    eager = rp.reconstruct(measurement, layers=3)
    lazy = rp.reconstruct(replace(measurement, counts=dask.array.from_array(measurement.counts, 50)), layers=3)
    tiled = replace(eager, image=dask.array.from_array(eager.image, (1, 50, 50)))
    for result in (lazy, tiled):
        np.testing.assert_allclose(result.phase.compute(), eager.phase, atol=1e-4)


def test_optical_path_and_dry_mass_match_analytic_values(time_series):
    phases, measurement = time_series
    result = rp.reconstruct(measurement)
    assert result.grid.pixel_size_um == (0.5, 0.5)
    assert result.optical_path_nm.max() == pytest.approx(7 / (2 * np.pi) * 532, rel=0.01)
    volume_um3 = 7 / (2 * np.pi) * 0.532 * (2 / 5) * np.pi * 13**2  # of a dome (1 − r²)^1.5, 13 µm in radius
    for labels in (3 * (phases > 0), 3 * (phases > 0).any(0)):
        assert result.dry_mass_pg(labels) == {3: pytest.approx([volume_um3 / 0.18] * 4, rel=0.02)}
    with pytest.raises(rp.InputError, match="shape of the phase image"):
        result.dry_mass_pg(np.ones((9, 9), int))


def test_dry_mass_requires_wavelength():
    result = rp.reconstruct(rp.from_hologram(record_hologram(np.exp(1j * CELLS))), layers=0)
    with pytest.raises(rp.InputError, match="wavelength"):
        result.dry_mass_pg(CELLS > 0)


def test_explicit_carrier_and_pupil_are_kept():
    optics = rp.from_hologram(record_hologram(np.exp(1j * CELLS)), carrier=(-0.25, 0.23), pupil=0.1).optics
    assert (optics.carrier, optics.pupil) == ((-0.25, 0.23), 0.1)


def test_nan_pixels_are_ignored():
    frame = record_hologram(np.exp(2j * CELLS)).astype(float)
    frame[50, 60] = frame[7, 9] = np.nan
    assert compute_rms(reconstruct_phase(frame, background=BACKGROUND) - 2 * CELLS) < 0.02


def test_constant_background_is_rejected():
    with pytest.raises(rp.InputError, match="`background` must contain the fringes"):
        rp.from_hologram(record_hologram(np.exp(1j * CELLS)), background=1e4)
