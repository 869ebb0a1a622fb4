import numpy as np
import pytest
import torch
from synthetic_data import make_cell_phantom, make_smooth_images

import napari_refpr as rp
from napari_refpr.priors.constraints import (
    BoundedPhaseConstraint,
    BoxConstraint,
    UnitDiskConstraint,
    UnitModulusConstraint,
)
from napari_refpr.priors.hologram_constraints import BandLimitConstraint, SparseAbsorberConstraint
from napari_refpr.priors.phase_drift import PhaseDriftConstraint

CIRCLE = np.exp(2j * np.pi * np.linspace(0, 1, 721))


@pytest.fixture
def field(rng):
    return torch.from_numpy(rng.normal(size=(1, 12, 12)) + 1j * rng.normal(size=(1, 12, 12))).to(torch.complex64)


@pytest.mark.parametrize(
    ("constraint", "feasible_values"),
    [
        (BoxConstraint(), np.linspace(0, 1, 201)),
        (BoundedPhaseConstraint(2), np.exp(1j * np.linspace(0, 2, 201))),
        (BoundedPhaseConstraint(5), np.exp(1j * np.linspace(0, 5, 501))),
        (UnitModulusConstraint(10, is_offset_known=True), CIRCLE),
        (UnitDiskConstraint(), np.outer(np.linspace(0, 1, 101), CIRCLE).ravel()),
    ],
    ids=["box", "phase", "deep phase", "free phase", "disc"],
)
def test_projection_returns_nearest_feasible_value(constraint, feasible_values, field):
    image = field.real if isinstance(constraint, BoxConstraint) else field
    nearest = feasible_values[abs(image.numpy()[..., None] - feasible_values).argmin(-1)]
    np.testing.assert_allclose(constraint.project(image, 0), nearest, atol=0.01)


@pytest.mark.parametrize(("is_offset_known", "expected_offset"), [(True, 0.5), (False, 0)])
def test_unbounded_phase_is_unwrapped_with_expected_offset(is_offset_known, expected_offset):
    phase = 14 * make_cell_phantom(64, [(30, 34)], 24)
    image = torch.from_numpy(np.exp(1j * (phase + 0.5))[None]).to(torch.complex64)
    np.testing.assert_allclose(
        15 * UnitModulusConstraint(15, is_offset_known).to_normalized_image(image)[0],
        phase + expected_offset,
        atol=1e-4,
    )


@pytest.mark.parametrize(("target_phase", "reference_phase"), [(0, 0), (0.4, 2.5), (-0.7, -1)])
def test_phase_drift_constraint_recovers_both_arm_phases(target_phase, reference_phase):
    target, mask = make_smooth_images(1, 48, 48), rp.make_reference((48, 48)).image
    image = torch.from_numpy(np.exp(1j * target_phase) * target + (np.exp(1j * reference_phase) - 1) * mask)
    constraint = PhaseDriftConstraint(torch.from_numpy(mask), BoxConstraint())
    actual, *phasors = constraint.decompose_image(image.to(torch.complex64))
    np.testing.assert_allclose(actual, target, atol=0.01)
    np.testing.assert_allclose(np.angle(phasors).ravel(), [target_phase, reference_phase], atol=0.01)
    assert constraint.estimate_reference_gain(image.to(torch.complex64)).item() == pytest.approx(1, abs=0.01)


def test_band_limit_constraint_is_low_pass_filter(field):
    passband = np.hypot(np.fft.fftfreq(12)[:, None], np.fft.fftfreq(12)) <= 0.2
    actual = BandLimitConstraint((12, 12), torch.from_numpy(passband)).project(field, 0)
    np.testing.assert_allclose(actual, np.fft.ifft2(np.fft.fft2(field.numpy()) * passband), atol=1e-5)


def test_sparse_absorber_clips_amplitude_and_phase_and_thresholds_scattering():
    field = torch.tensor([[[2, 0.8 - 0.2j, 0.98 + 0.01j, 0.5j]]])
    actual = SparseAbsorberConstraint((1, 4), threshold=0.03).project(field, 0)
    np.testing.assert_allclose(actual.ravel(), [1, 0.8, 1, 0.5j], atol=0.01)
