import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from synthetic_data import compute_diffraction_pattern, compute_explicit_fourier_sum, make_cell_phantom, propagate_field

from napari_refpr.numerics.tensors import compute_intensity
from napari_refpr.operators.coarse_fourier import CoarseFourierOperator
from napari_refpr.operators.fourier import GeneralFourierOperator, RealFourierOperator
from napari_refpr.operators.linear import LinearOperator
from napari_refpr.operators.propagation import AngularSpectrumOperator, FresnelOperator
from napari_refpr.schema.optics import Alignment, Hologram

FULL_REGION = slice(None), slice(None)
sides, margins = st.integers(4, 70), st.integers(0, 5)


def make_random_tensor(*shape, dtype=torch.float64):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(sum(shape)))


@given(sides, sides, margins, margins)
def test_half_spectrum_matches_numpy(height, width, y_margin, x_margin):
    shape, (reference, image) = (2 * height + y_margin, 2 * width + x_margin), make_random_tensor(2, height, width)
    operator = RealFourierOperator(reference, FULL_REGION, shape)
    frames = operator.to_frames(compute_intensity(operator.forward(image[None])))
    np.testing.assert_allclose(frames[0], compute_diffraction_pattern((image + reference).numpy(), shape), atol=1e-9)


@given(sides, sides, margins, margins)
def test_symmetric_frame_round_trips_through_half_spectrum(height, width, y_margin, x_margin):
    shape = (2 * height + y_margin, 2 * width + x_margin)
    frames = torch.from_numpy(compute_diffraction_pattern(make_random_tensor(1, height, width).numpy(), shape))
    operator = RealFourierOperator(make_random_tensor(height, width), FULL_REGION, shape)
    np.testing.assert_allclose(operator.to_frames(operator.from_frames(frames)), frames, atol=1e-10)
    assert operator.compute_norm(operator.from_frames(frames)) == pytest.approx(np.linalg.norm(frames))


@given(sides, sides, margins, margins)
def test_half_spectrum_adjoint_is_left_inverse(height, width, y_margin, x_margin):
    operator = RealFourierOperator(
        0 * make_random_tensor(height, width), np.s_[:height, :width], (2 * height + y_margin, 2 * width + x_margin)
    )
    images = make_random_tensor(3, height, width)
    np.testing.assert_allclose(operator.adjoint(operator.forward(images)), images, atol=1e-10)


@given(sides, sides, st.floats(-6, 6), st.floats(1.6, 3), st.floats(-5, 5))
def test_general_operator_matches_explicit_sum(height, width, offset, oversampling, defocus):
    shape, (reference, image) = (
        (2 * height + 3, 2 * width),
        make_random_tensor(2, height, width, dtype=torch.complex128),
    )
    centre, period = (height + offset, width - offset / 3), (oversampling * height, oversampling * width)
    operator = GeneralFourierOperator(
        reference, FULL_REGION, shape, Alignment(centre=centre, period=period, defocus=defocus), False
    )
    expected = compute_explicit_fourier_sum((image + reference).numpy(), shape, centre, period, defocus)
    np.testing.assert_allclose(operator.forward(image[None])[0].abs(), abs(expected), atol=1e-8)


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_general_adjoint(dtype):
    alignment, region = Alignment(centre=(11.3, 20.6), period=(21, 37.5), defocus=2), (slice(1, 8), slice(3, 12))
    operator = GeneralFourierOperator(0 * make_random_tensor(9, 16), region, (23, 40), alignment, not dtype.is_complex)
    image, wave = make_random_tensor(1, 7, 9, dtype=dtype), make_random_tensor(1, 23, 40, dtype=torch.complex128)
    forward_product, adjoint_product = (
        (operator.forward(image).conj() * wave).sum(),
        (image.conj() * operator.adjoint(wave)).sum(),
    )
    assert forward_product.real.item() == pytest.approx(adjoint_product.real.item())


def test_matrix_adjoint_is_normalized_conjugate_transpose():
    matrix = make_random_tensor(60, 16, dtype=torch.complex64)
    operator = LinearOperator(torch.zeros(4, 4), (4, 4), (matrix.numpy(), matrix.numpy()), real_target=False)
    wave = make_random_tensor(1, 1, 60, dtype=torch.complex64)
    expected = matrix.mH @ wave.flatten() / np.linalg.norm(matrix, 2) ** 2
    np.testing.assert_allclose(operator.adjoint(wave).flatten(), expected, rtol=0.05)


def assert_adjoint(operator, image):
    """Of the linear part: ⟨A x, w⟩ = ⟨x, A* w⟩, with each value counted as often as the camera sees it."""
    change = operator.forward(image) - operator.forward(0 * image)
    wave = make_random_tensor(*change.shape, dtype=change.dtype)
    forward_product = (operator.compute_norm(change + wave) ** 2 - operator.compute_norm(change - wave) ** 2) / 4
    assert forward_product.item() == pytest.approx((image.conj() * operator.adjoint(wave)).sum().real.item(), rel=1e-3)


def make_optics(kind, **fields):
    return Hologram(kind=kind, wavelength_nm=500, pitch_um=0.6, **fields)


@pytest.mark.parametrize("distance_mm", [0, 0.004, -0.004])
def test_the_angular_spectrum_agrees_with_numpy(distance_mm):
    field, reference = 1 - 0.5j * make_cell_phantom(40, [(18, 21)], 8), torch.ones(40, 40, dtype=torch.complex128)
    operator = AngularSpectrumOperator(reference, make_optics("in-line", distance_mm=distance_mm))
    wave = operator.forward(operator.embed_field(torch.from_numpy(field[None])))[0]
    np.testing.assert_allclose(wave, propagate_field(field, 1000 * distance_mm, 0.5, 0.6), atol=1e-3)


def test_gaussian_beam_matches_analytic_propagation():
    waist_um, radius_um = 4, 0.6 * np.hypot(*(np.indices((96, 96)) - 48))
    rayleigh_um, beam = np.pi * waist_um**2 / 0.5, np.exp(-((radius_um / waist_um) ** 2))
    operator = AngularSpectrumOperator(torch.ones(96, 96), make_optics("in-line", distance_mm=rayleigh_um / 1000))
    wave = operator.forward(operator.embed_field(torch.from_numpy(1 + beam[None])))[0] - 1
    np.testing.assert_allclose(wave, beam ** (1 / (1 + 1j)) / (1 + 1j), atol=2e-3)


@pytest.mark.parametrize("kind", ["in-line", "off-axis"])
def test_angular_spectrum_adjoint(kind):
    operator = AngularSpectrumOperator(
        make_random_tensor(20, 27, dtype=torch.complex128), make_optics(kind, distance_mm=0.01)
    )
    assert_adjoint(operator, make_random_tensor(1, *operator.target_shape, dtype=torch.complex128))


def test_fresnel_adjoint():
    reference = torch.ones(20, 27, dtype=torch.complex64)
    operator = FresnelOperator(reference, make_optics("fresnel", distance_mm=0.1), np.s_[2:9, 4:20])
    assert_adjoint(operator, make_random_tensor(1, 7, 16, dtype=torch.complex64))


@pytest.mark.parametrize("is_general", [False, True])
def test_coarse_operator_matches_center_of_full_operator(is_general):
    reference, region, small = (
        make_random_tensor(32, 40).float(),
        np.s_[0:32, 0:40],
        make_random_tensor(1, 8, 10).float(),
    )
    alignment = Alignment(centre=(30.4, 41.2), period=(66, 80), defocus=1)
    full = GeneralFourierOperator(reference, region, (64, 80), alignment, True)
    full = full if is_general else RealFourierOperator(reference, region, (64, 80))
    coarse = CoarseFourierOperator(full, (8, 10))
    middle = coarse.crop_wave(full.forward(coarse.upsample_image(small)))
    np.testing.assert_allclose(coarse.forward(small).abs() * coarse.zoom, middle.abs(), atol=1e-4)
    assert_adjoint(coarse, small)
