"""The derivatives of the bench model at sampled pixels. Each recomputes only what its parameter changes."""

import numpy as np
import torch

from .bench_model import BenchModel, compute_interference_terms, get_parameter_group
from .observation import Observation
from .pixel_sample import PixelSample

FINITE_DIFFERENCE_STEP = 1e-6


class Linearization:
    """Forward differences, which are two to three times faster here than forward-mode automatic differentiation."""

    def __init__(self, model: BenchModel, observations: list[Observation], sample: PixelSample) -> None:
        self.model = model
        self.observations = observations
        self.sample = sample
        arm_waves = model.compute_arm_waves(observations)
        self.unblurred_terms = compute_interference_terms(arm_waves)
        self.sample_blurred = sample.make_blur_sampler(model.blur, torch.float64)
        self.terms = self.sample_blurred(self.unblurred_terms)
        self.envelope = sample.gather_values(model.compute_envelope())
        self.counts = model.combine_terms(self.terms, self.envelope, observations)

        # A difference is transformed in single precision, since no cancellation follows.
        self.single_conjugate_waves = arm_waves.to(torch.complex64).conj_physical()
        self.single_operator = model.make_operator(torch.complex64)
        self.single_sample_blurred = sample.make_blur_sampler(model.blur, torch.float32)

    def compute_derivatives(self, name: str) -> list[np.ndarray]:
        """Return the (observations, pixels) derivative of the counts for each parameter of the group ``name``."""
        values = self.model.parameters[name]
        derivatives = []
        for perturbation in FINITE_DIFFERENCE_STEP * np.eye(len(values)):
            counts = self._predict_counts(self.model.replace_parameters(**{name: values + perturbation}), name)
            derivatives.append((counts - self.counts) / FINITE_DIFFERENCE_STEP)
        return derivatives

    def _predict_counts(self, perturbed: BenchModel, name: str) -> np.ndarray:
        terms, envelope = self.terms, self.envelope
        component = get_parameter_group(name).component
        if component == "alignment":
            terms = self.sample_blurred(compute_interference_terms(perturbed.compute_arm_waves(self.observations)))
        elif component == "blur":
            terms = self.sample.make_blur_sampler(perturbed.blur, torch.float64)(self.unblurred_terms)
        elif component == "reference":
            terms = self._apply_reference_change(perturbed.reference_wave - self.model.reference_wave)
        if component in ("alignment", "envelope"):
            envelope = self.sample.gather_values(perturbed.compute_envelope())
        return perturbed.combine_terms(terms, envelope, self.observations)

    def _apply_reference_change(self, change: np.ndarray) -> np.ndarray:
        """Return the sampled terms to first order: |R|² gains 2 Re(dR R*), and R T* gains dR T*."""
        wave_change = self.single_operator.forward(torch.from_numpy(change).to(torch.complex64)[None])
        products = wave_change * self.single_conjugate_waves
        term_changes = self.single_sample_blurred(torch.cat([products.real, products[1:].imag]))
        term_changes[0] *= 2
        terms = self.terms.copy()
        terms[: len(term_changes)] += term_changes
        return terms
