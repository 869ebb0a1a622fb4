"""Conversions between photons, photoelectrons and counts, against values calculated by hand."""

import numpy as np
import pytest

import napari_refpr as rp
from napari_refpr.operators.exposures import merge_exposures
from napari_refpr.schema.instrument import Instrument
from napari_refpr.simulation.camera import compute_exposure_series, compute_saturation_photons, sample_counts

DETECTOR = rp.Detector(quantum_efficiency=0.25, gain=2, offset=23, bit_depth=10)
"""Saturates at 1023 counts, which is 500 photoelectrons or 2000 photons."""


def test_saturation_photons_account_for_offset_gain_and_quantum_efficiency():
    assert compute_saturation_photons(DETECTOR) == pytest.approx(2000)


def test_mean_counts_account_for_offset_gain_quantum_efficiency_and_exposure(rng):
    counts = sample_counts(np.full((100, 100), 800.0), DETECTOR.replace(exposures=(3, 1)), rng)
    assert counts.mean((1, 2)) == pytest.approx([323, 123], abs=1)


@pytest.mark.parametrize(("peak_photons", "expected"), [(1800, (1,)), (1900, (4, 1)), (8000, (16, 4, 1))])
def test_exposure_series_keeps_ten_percent_headroom(peak_photons, expected):
    assert compute_exposure_series(peak_photons, DETECTOR) == expected


def test_merging_subtracts_the_offset_and_excludes_saturated_exposures():
    instrument = Instrument(rp.make_reference((4, 4)), (8, 8), 100, detector=DETECTOR.replace(exposures=(3, 1)))
    frames = np.full((1, 2, 8, 8), 23.0)
    frames[0, :, 0, :3] = [[323, 1023, 1023], [123, 423, 1023]]
    merged = merge_exposures(instrument, frames, None)
    # The quantization noise changes the weights slightly.
    assert merged.electrons[0, 0, :3] == pytest.approx([200, 200, 0], rel=1e-3)
    assert merged.dose_fraction[0, 0, :3] == pytest.approx([1, 0.25, 0], rel=1e-3)
    assert merged.saturated_lower_bound[0, 0, :3] == pytest.approx([0, 0, 2000])


def test_reconstruction_is_unbiased_at_low_quantum_efficiency():
    detector = {"quantum_efficiency": 0.25, "gain": 2, "offset": 100}
    target = np.full((16, 16), 0.4)
    measurement = rp.simulate(target, rp.make_reference(target.shape), photons=1e5, seed=0, detector=detector)
    assert rp.reconstruct(measurement).image.mean() == pytest.approx(0.4, abs=0.005)
