"""A parametric model of the optical bench, which predicts its frames."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..numerics.tensors import compute_intensity
from ..operators.blur import apply_transfer_function, compute_cell_envelope, make_blur_transfer_function
from ..operators.fourier import GeneralFourierOperator
from ..schema.calibration import Calibration
from ..schema.optics import Alignment, Blur
from ..schema.reference import Reference
from .observation import Observation

NYQUIST_FREQUENCY = 0.5
"""In cycles per target pixel. The model does not describe camera pixels beyond it."""


class ParameterGroup(NamedTuple):
    """Parameters that are either all fitted or all fixed at their nominal values."""

    component: Literal["alignment", "reference", "blur", "envelope", "scale"]
    """The part of the model that they change."""
    size: int
    max_step: float
    minimum: float = -np.inf
    maximum: float = np.inf

    def get_step_bounds(self, value: float) -> np.ndarray:
        """Return the lowest and the highest valid value within ``max_step`` of ``value``."""
        return np.clip([value - self.max_step, value + self.max_step], self.minimum, self.maximum)


MAX_BLUR_SHAPE = 0.999
"""The model's derivative with respect to ``blur_shape`` is singular at 1."""
PARAMETER_GROUPS = {
    "center": ParameterGroup("alignment", 2, 0.7),
    "period": ParameterGroup("alignment", 2, 1.5),
    "defocus": ParameterGroup("alignment", 1, 1.5),
    "log_brightness": ParameterGroup("scale", 1, 0.7),
    "relative_offset": ParameterGroup("scale", 1, np.inf),  # offset / brightness
    "blur_variance": ParameterGroup("blur", 1, 0.08, minimum=0),  # in camera px²
    "blur_shape": ParameterGroup("blur", 1, 1, minimum=0, maximum=MAX_BLUR_SHAPE),  # 0: pixel area; 1: source size
    "cell_area": ParameterGroup("envelope", 1, 1, minimum=0),  # in target px²
    "mask_shift": ParameterGroup("reference", 2, 0.4),
    "mask_blur_variance": ParameterGroup("reference", 2, 0.4),  # (y, x)
    "mask_blur_tails": ParameterGroup("reference", 4, 0.3),  # third and fourth differences, each as (y, x)
    "edge_loss": ParameterGroup("reference", 4, 0.7),  # by the field stop, in the outermost rows and columns
    "mask_leakage": ParameterGroup("reference", 2, 0.2),  # (real, imaginary)
    "log_beam_amplitude": ParameterGroup("reference", 1, 0.5),  # of the reference arm, relative to the target arm
    "beam_profile": ParameterGroup("reference", 5, 0.4),
    "beam_tilt": ParameterGroup("reference", 2, 0.7),
    "beam_curvature": ParameterGroup("reference", 1, 0.7),
    "beam_astigmatism": ParameterGroup("reference", 2, 0.7),
}
INTERFERENCE_GROUP = ParameterGroup("scale", 2, 2)
"""One for each flat: the visibility times the cosine and the sine of the phase between the arms."""
DIFFERENCE_STENCILS = np.array(
    [
        [0, 0, 1, 0, 0],
        [0, 0.5, 0, -0.5, 0],
        [0, 0.5, -1, 0.5, 0],
        [-0.25, 0.5, 0, -0.5, 0.25],
        [0.25, -1, 1.5, -1, 0.25],
    ]
)
"""Scaled central differences of orders 0 to 4."""


def get_parameter_group(name: str) -> ParameterGroup:
    return PARAMETER_GROUPS.get(name, INTERFERENCE_GROUP)


@dataclass(frozen=True)
class BenchModel:
    """The designed reference and the deviations of the bench from that design."""

    design: Reference
    frame_shape: tuple[int, int]
    parameters: dict[str, np.ndarray]
    mask_defects: np.ndarray | float = 0
    """The nonparametric part of the reference wave: dust and fabrication defects."""
    visibility: float = 1
    """The interference factor of observations that are not flats."""

    @classmethod
    def from_alignment(cls, design: Reference, frame_shape: tuple[int, int], alignment: Alignment) -> Self:
        """Return the model of a bench that is ideal except for ``alignment``."""
        parameters = {name: np.zeros(group.size) for name, group in PARAMETER_GROUPS.items()}
        model = cls(design, frame_shape, parameters)
        return model.replace_parameters(center=alignment.centre, period=alignment.period, defocus=alignment.defocus)

    def apply_calibration(self, calibration: Calibration) -> Self:
        """Return the model initialized from ``calibration``, whose measured reference replaces the design."""
        blur = calibration.optics.blur
        variance = blur.pixel_width**2 / 12 + blur.coherence**2
        model = replace(self, design=calibration.reference, visibility=calibration.visibility)
        return model.replace_parameters(
            blur_variance=variance,
            blur_shape=1 - (blur.pixel_width**2 / min(12 * variance, 1)) ** 2 if blur else 0,
            cell_area=calibration.cell_width**2,
            relative_offset=calibration.stray_light,
        )

    def replace_parameters(self, **values: Any) -> Self:
        changes = {name: np.array(value, float, ndmin=1) for name, value in values.items()}
        return replace(self, parameters=self.parameters | changes)

    def get_scalar(self, name: str) -> float:
        return float(self.parameters[name][0])

    def get_nominal_values(self, names: list[str]) -> dict[str, np.ndarray]:
        """Return the values that these groups have on an ideal bench."""
        nonzero_values = {
            "center": self.parameters["center"].round(),
            "period": 2.0 * np.array(self.design.image.shape),
        }
        return {name: nonzero_values.get(name, np.zeros_like(self.parameters[name])) for name in names}

    @property
    def alignment(self) -> Alignment:
        return Alignment(
            centre=self.parameters["center"].tolist(),
            period=self.parameters["period"].tolist(),
            defocus=self.get_scalar("defocus"),
        )

    @property
    def blur(self) -> Blur:
        """A pixel of width w contributes a variance of w² / 12, and the source contributes the remainder."""
        variance = max(self.get_scalar("blur_variance"), 0)
        blur_shape = float(np.clip(self.get_scalar("blur_shape"), 0, 1))
        fill_factor = min(12 * variance, 1) * (1 - blur_shape) ** 0.5
        return Blur(pixel_width=fill_factor**0.5, coherence=max(variance - fill_factor / 12, 0) ** 0.5)

    @property
    def cell_width(self) -> float:
        return max(self.get_scalar("cell_area"), 0) ** 0.5

    @property
    def brightness(self) -> float:
        """The counts for an intensity of 1: gain × photons."""
        return float(np.exp(self.get_scalar("log_brightness")))

    @property
    def offset(self) -> float:
        """In counts."""
        return self.get_scalar("relative_offset") * self.brightness

    @cached_property
    def reference_wave(self) -> np.ndarray:
        """beam · (blurred mask + leakage) + defects. It is real unless one of the terms is complex."""
        parameters = self.parameters
        wave = _to_double_tensor(self.design.image).numpy()
        for axis in (0, 1):
            weights = [
                1,
                parameters["mask_shift"][axis],
                parameters["mask_blur_variance"][axis],
                *parameters["mask_blur_tails"][axis::2],
            ]
            if any(weights[1:]):
                wave = ndimage.correlate1d(wave, weights @ DIFFERENCE_STENCILS, axis, mode="reflect")
        if parameters["edge_loss"].any():
            row_transmittance = np.ones(wave.shape[0])
            column_transmittance = np.ones(wave.shape[1])
            row_transmittance[[0, -1]] -= parameters["edge_loss"][:2]
            column_transmittance[[0, -1]] -= parameters["edge_loss"][2:]
            wave = wave * row_transmittance[:, None] * column_transmittance
        if parameters["mask_leakage"].any():
            wave = wave + complex(*parameters["mask_leakage"]) * (1 - abs(wave))
        if parameters["log_beam_amplitude"].any() or parameters["beam_profile"].any():
            wave = wave * np.exp(self.get_scalar("log_beam_amplitude") + self.log_beam_profile)
        if self.wavefront.any():
            wave = wave * np.exp(1j * self.wavefront)
        return wave + self.mask_defects

    @property
    def log_beam_profile(self) -> np.ndarray:
        return self._evaluate_quadratic(*self.parameters["beam_profile"])

    @cached_property
    def wavefront(self) -> np.ndarray:
        """The phase of the reference beam, in radians."""
        y_tilt, x_tilt = self.parameters["beam_tilt"]
        curvature = self.get_scalar("beam_curvature")
        vertical, oblique = self.parameters["beam_astigmatism"]
        return self._evaluate_quadratic(y_tilt, x_tilt, curvature + vertical, oblique, curvature - vertical)

    def make_operator(self, dtype: torch.dtype) -> GeneralFourierOperator:
        """Return the transform from a field on the reference's grid to the camera."""
        zeros = torch.zeros(self.design.image.shape, dtype=dtype.to_real())
        return GeneralFourierOperator(
            zeros, self.design.target_slices, self.frame_shape, self.alignment, real_target=False
        )

    def select_passband(self) -> np.ndarray:
        """Return the camera pixels whose y and x frequencies are both below the Nyquist frequency."""
        rows, columns = (abs(frequency) < NYQUIST_FREQUENCY for frequency in self._get_frequencies())
        return rows[:, None] & columns

    def predict_frames(self, observations: list[Observation]) -> np.ndarray:
        """Return the expected counts, with shape (observations, rows, columns)."""
        terms = compute_interference_terms(self.compute_arm_waves(observations))
        if blur := self.blur:
            terms = apply_transfer_function(terms, make_blur_transfer_function(blur, self.frame_shape, terms))
        return self.combine_terms(terms.numpy(), self.compute_envelope(), observations)

    def compute_arm_waves(self, observations: list[Observation]) -> Tensor:
        """Return the far fields R of the reference and, unless all are blanks, T of the observations' common target."""
        target = next((observation.target for observation in observations if observation.target is not None), None)
        fields = [self.reference_wave] if target is None else [self.reference_wave, self._embed_target(target)]
        return self.make_operator(torch.complex128).forward(_to_double_tensor(np.stack(fields)))

    def compute_envelope(self) -> np.ndarray:
        """Return the (rows, columns) attenuation by square cells."""
        y_frequency, x_frequency = map(torch.from_numpy, self._get_frequencies())
        return compute_cell_envelope((y_frequency, x_frequency), self.cell_width).numpy()

    def combine_terms(self, terms: np.ndarray, envelope: np.ndarray, observations: list[Observation]) -> np.ndarray:
        """Return the (observations, ...) counts for blurred interference terms of shape (terms, ...).

        With the interference factor f, the intensity is |R|² + |T|² + 2 Re(f R T*).
        """
        weights = np.zeros((len(observations), len(terms)))
        for row, observation in zip(weights, observations, strict=True):
            factor = self.get_interference_factor(observation)
            row[0] = 1
            if observation.target is not None:
                row[1:] = 2 * factor.real, -2 * factor.imag, 1
        counts = np.tensordot(self.brightness * weights, terms, 1)
        counts *= envelope
        counts += self.offset
        return counts

    def get_interference_factor(self, observation: Observation) -> complex:
        """Return visibility · exp(i · phase between the arms)."""
        group = observation.interference_group
        return complex(*self.parameters[group]) if group else self.visibility

    def _get_frequencies(self) -> list[np.ndarray]:
        """Return those of the camera's rows and of its columns, in cycles per target pixel."""
        center, period = self.parameters["center"], self.parameters["period"]
        return [(np.arange(self.frame_shape[axis]) - center[axis]) / period[axis] for axis in (0, 1)]

    def _embed_target(self, target: np.ndarray) -> np.ndarray:
        field = np.zeros(self.design.image.shape, target.dtype)
        field[self.design.target_slices] = target
        return field

    def _evaluate_quadratic(self, a: float, b: float, c: float, d: float, e: float) -> np.ndarray:
        """Return a y + b x + c y² + d x y + e x² on the reference's grid, with y and x from −1 to 1."""
        height, width = self.design.image.shape
        y = np.linspace(-1, 1, height)[:, None]
        x = np.linspace(-1, 1, width)
        return (a * y + c * y**2) + (b * x + e * x**2) + d * x * y


def compute_interference_terms(arm_waves: Tensor) -> Tensor:
    """Return |R|², Re(R T*), Im(R T*) and |T|² for the waves (R, T), or only |R|² for (R,)."""
    intensities = compute_intensity(arm_waves)
    if len(arm_waves) == 1:
        return intensities
    cross_term = arm_waves[0] * arm_waves[1].conj()
    return torch.stack([intensities[0], cross_term.real, cross_term.imag, intensities[1]])


def _to_double_tensor(values: np.ndarray) -> Tensor:
    """Some parameters are nearly collinear, so their finite differences require double precision."""
    return torch.from_numpy(values.astype(np.result_type(values, np.float64)))
