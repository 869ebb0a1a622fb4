"""Evaluation of a reconstruction: comparison with the simulated target, and resolution without a ground truth."""

from dataclasses import replace

import numpy as np

from ..metrics.fourier_ring_correlation import compute_frc, estimate_resolution_px
from ..results.reconstruction import Reconstruction
from ..runtime.errors import InputError, convert_memory_errors, require_type
from ..schema.measurement import Measurement
from ..schema.optics import Hologram
from ..schema.settings import DeviceName
from ..schema.value_map import ValueMap
from ..solver.api import reconstruct

HALF_DOSE_ITERATION_COUNT = 50


def convert_to_target_units(result: Reconstruction, truth: np.ndarray, value_map: ValueMap) -> np.ndarray:
    """Return the reconstructed image in the units of ``truth``, which was simulated with ``value_map``."""
    if not result.hologram:
        return result.image
    if value_map.specimen == "complex":
        return result.image * value_map.span
    if value_map.specimen == "amplitude":
        return value_map.from_normalized(abs(result.image))
    normalized = result.phase / value_map.max_phase
    # A hologram determines the phase only up to a constant, so the offset is not counted as an error.
    offset = np.mean(value_map.to_normalized(truth) - normalized, axis=(-2, -1), keepdims=True)
    return value_map.from_normalized(normalized + offset)


def split_counts(measurement: Measurement, seed: int = 0) -> tuple[Measurement, Measurement]:
    """Return two statistically independent measurements at half the dose, by binomial thinning."""
    if not measurement.photons:
        raise InputError("`measurement.photons` must be set to split the counts; got None, which means noise-free.")
    detector = measurement.instrument.detector
    rng = np.random.default_rng(seed)
    counts = np.asarray(measurement.counts)
    electrons = np.nan_to_num((counts - detector.offset) / detector.gain, posinf=0).round().clip(0).astype(np.int64)
    deviation = rng.binomial(electrons, 0.5) - electrons / 2
    deviation += rng.normal(0, detector.read_variance**0.5 / 2, counts.shape)

    # Doubling the gain keeps the scale of the counts, so that the same pixels are saturated.
    half_detector = detector.replace(gain=2 * detector.gain, read_noise=detector.read_noise / 2**0.5)
    half_dose = measurement.replace_instrument(photons=measurement.photons / 2, detector=half_detector)
    count_deviation = np.where(counts < detector.saturation_level, half_detector.gain * deviation, 0)
    return replace(half_dose, counts=counts + count_deviation), replace(half_dose, counts=counts - count_deviation)


@convert_memory_errors()
def split_resolution(measurement: Measurement, seed: int = 0, *, device: DeviceName = "auto") -> np.ndarray:
    """Estimate the resolution by Fourier ring correlation of two random halves of the counts.

    No ground truth is needed. The halves are reconstructed without the prior, which would correlate their noise.

    Parameters
    ----------
    measurement : Measurement
        Frames with a known ``photons``.
    seed : int
        Seeds the assignment of each photoelectron to a half.
    device : {"auto", "cpu", "cuda", "mps"}
        The device for the two reconstructions.

    Returns
    -------
    ndarray, shape ``measurement.stack_shape``
        The resolution of each plane in target pixels.

    Raises
    ------
    InputError
        If the measurement is noise-free or a hologram.

    Examples
    --------
    >>> target = np.random.default_rng(0).random((2, 32, 32))
    >>> split_resolution(simulate(target, make_reference(target.shape), photons=100, seed=0)).shape
    (2,)
    """
    require_type(measurement, Measurement, "a Measurement", name="measurement")
    if isinstance(measurement.optics, Hologram):
        raise InputError(
            f"`measurement` must not be a hologram; got kind {measurement.optics.kind!r}. "
            "Both halves would use the same background, which inflates their correlation."
        )
    target_shape = measurement.instrument.target_shape

    def reconstruct_half(half: Measurement) -> np.ndarray:
        result = reconstruct(half, prior=False, layers=HALF_DOSE_ITERATION_COUNT, device=device)
        planes = result.image.reshape(-1, *target_shape)
        # The real and the imaginary part of a complex specimen both contain detail.
        return planes.real + planes.imag if half.instrument.value_map.specimen == "complex" else planes

    first_half, second_half = split_counts(measurement, seed)
    resolutions_px = [
        estimate_resolution_px(compute_frc(first_plane, second_plane), min(target_shape))
        for first_plane, second_plane in zip(reconstruct_half(first_half), reconstruct_half(second_half), strict=True)
    ]
    return np.reshape(resolutions_px, measurement.stack_shape)
