"""A plane is reported as converged only if it is correct, also with sharp edges and a black background."""

from dataclasses import replace

import numpy as np
import pytest
from synthetic_data import compute_psnr, make_smooth_images, make_textured_shapes

import napari_refpr as rp
from napari_refpr.schema.convergence import ConvergenceStatus

pytestmark = pytest.mark.filterwarnings("ignore::napari_refpr.NotConvergedWarning")

TARGET, REFERENCE = make_smooth_images(64, 64), rp.make_reference((64, 64))


def simulate_measurement(target=TARGET, reference=None, **settings):
    return rp.simulate(target, reference or rp.make_reference(target.shape[-2:]), seed=0, **settings)


@pytest.mark.parametrize(("photons", "min_psnr_db"), [(None, 100), (10, 16), (100, 25), (1e4, 43)])
def test_all_small_high_contrast_planes_converge(photons, min_psnr_db):
    targets = make_textured_shapes(100, 32)
    result = rp.reconstruct(simulate_measurement(targets, photons=photons))
    assert result.converged.all()
    assert compute_psnr(result.image, targets).min() > min_psnr_db


def test_large_low_dose_planes_reach_global_minimum():
    targets = make_textured_shapes(3, 256)
    result = rp.reconstruct(simulate_measurement(targets, photons=10))
    assert result.converged.all()
    assert compute_psnr(result.image, targets).min() > 25


@pytest.mark.parametrize("photons", [None, 100])
def test_status_of_binary_gratings_matches_psnr(photons):
    targets = np.array([np.indices((64, 64))[1] // width % 2 for width in (1, 2, 3, 4)], np.float32)
    result = rp.reconstruct(simulate_measurement(targets, photons=photons))
    np.testing.assert_array_equal(result.converged, compute_psnr(result.image, targets) > 25)
    assert result.converged.sum() >= 2


@pytest.mark.parametrize("photons", [None, 10, 1e4])
def test_wrong_reference_is_reported(photons):
    measurement = simulate_measurement(photons=photons).replace_instrument(
        reference=rp.make_reference((64, 64), seed=5)
    )
    with pytest.warns(rp.NotConvergedWarning, match="reference"):
        assert not rp.reconstruct(measurement).converged


@pytest.mark.parametrize("prior", [True, False])
@pytest.mark.parametrize("photons", [9e3, 1.1e4])
def test_dose_error_of_10_percent_is_reported_as_crosstalk(photons, prior):
    measurement = simulate_measurement(0.2 + 0.6 * TARGET, photons=1e4).replace_instrument(photons=photons)
    assert rp.reconstruct(measurement, prior=prior).statuses == ConvergenceStatus.REFERENCE_CROSSTALK


def test_undeclared_noise_is_reported():
    counts = simulate_measurement(photons=1e3).counts / 1e3
    assert rp.reconstruct(rp.Measurement(counts, REFERENCE)).statuses == ConvergenceStatus.EXCESS_NOISE


def test_large_beam_stop_is_underdetermined():
    measurement = simulate_measurement(photons=1e4, detector={"beam_stop_radius": 8})
    assert rp.reconstruct(measurement).statuses == ConvergenceStatus.UNDERDETERMINED


def test_symmetric_reference_is_ambiguous():
    measurement = simulate_measurement(reference=rp.make_reference((64, 64), kind="flat"), photons=10)
    assert rp.reconstruct(measurement).statuses == ConvergenceStatus.AMBIGUOUS


def test_low_dose_pinhole_is_ambiguous():
    measurement = simulate_measurement(
        make_smooth_images(6, 32, 32), rp.make_reference((32, 32), kind="pinhole"), photons=500
    )
    assert ConvergenceStatus.AMBIGUOUS in rp.reconstruct(measurement).statuses


def test_the_summary_names_the_planes_that_failed():
    measurement = simulate_measurement(make_smooth_images(3, 32, 32), photons=1e3)
    measurement.counts[1] = np.roll(measurement.counts[1], 9, 0)
    assert rp.reconstruct(measurement).summary().startswith("Not converged in 1 of 3 planes (1): ")


@pytest.mark.parametrize(
    "settings",
    [{"amplitude_noise": "signal-dependent"}, {"photons": 1e4, "bench": {"brightness": 0.8}}, {"hologram": "off-axis"}],
)
def test_provenance_does_not_affect_result(settings):
    measurement = simulate_measurement(**settings)
    reference = replace(measurement.reference, provenance={})
    bare = replace(measurement, provenance={}).replace_instrument(reference=reference)
    original_result, stripped_result = rp.reconstruct(measurement), rp.reconstruct(bare)
    assert original_result.statuses == stripped_result.statuses
    np.testing.assert_array_equal(original_result.image, stripped_result.image)
