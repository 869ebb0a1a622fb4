"""Reference learning by backpropagation through the unrolled solver."""

from dataclasses import replace
from math import ceil, log, prod
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ..nn import UnrolledNetwork
from ..numerics.devices import choose_device, guard_device, to_tensor
from ..numerics.optimizers import Adam, GradientDescent, compute_cosine_decay
from ..numerics.tensors import compute_intensity
from ..reporting.learning import format_learning_summary, make_learning_plot
from ..reporting.plots import Plot
from ..runtime.errors import convert_memory_errors
from ..runtime.memory import require_memory
from ..runtime.progress import Progress, ProgressCallback, ignore_progress
from ..schema.reference import Reference
from ..schema.reference_settings import LearningSettings, PlacementName
from ..schema.settings import DeviceName
from ..solver.iteration import IterationParameters
from .fabrication_constraints import ConstrainedForwardModel
from .training_data import ImageCollection, TrainingData

BATCH_PIXEL_COUNT = 2**14
MAX_BATCH_SIZE = 32
PATTERN_LEARNING_RATE = 0.12
SINGLE_IMAGE_LEARNING_RATE = 0.08
SCHEDULE_LEARNING_RATE = 0.02
NOMINAL_BATCH_SIZE = 16
"""A batch of this size averages out the gradient noise. Smaller ones need countermeasures, at the cost of some bias."""
CHECKPOINT_COUNT = 20
MIN_STEP_COUNT = 200
MAX_STEP_COUNT = 600
STEP_BUDGET = 1e7
STEP_COST_EXPONENT = 0.86
"""The default step count is STEP_BUDGET / (pixels per batch)^STEP_COST_EXPONENT: about 30 s for large images."""
BYTES_PER_PIXEL_AND_ITERATION = 250
REFLECTION_COLUMN = IterationParameters._fields.index("reflection")


@convert_memory_errors()
def learn_reference(
    images: ImageCollection,
    *,
    recipe: Literal["default", "paper"] = "default",
    placement: PlacementName = "overlapping",
    layers: int | None = None,
    steps: int | None = None,
    crop: int | None = None,
    channel: int | None = None,
    units: Literal["auto", "transmittance", "arbitrary"] = "auto",
    seed: int = 0,
    photons: float | None = None,
    specimen: Literal["amplitude", "phase"] = "amplitude",
    max_phase: float = 1,
    modulation: Literal["amplitude", "phase"] = "amplitude",
    value_range: tuple[float, float] = (0, 1),
    levels: int | None = None,
    sparsity: float | None = None,
    block: int | None = None,
    block_position: tuple[float, float] = (0, 0),
    feature: int = 1,
    pixel_size_um: float | None = None,
    device: DeviceName = "auto",
    support: np.ndarray | None = None,
    operators: tuple[Any, Any] | None = None,
) -> Reference:
    """Learn the reference, and the solver schedule, that best reconstruct images like the given ones.

    Parameters
    ----------
    images : array, ImageStack or list of them, shape (..., Y, X)
        The training images, of which an eighth is reserved for validation.
    recipe : {"default", "paper"}
        "default" also learns the schedule. "paper" is Algorithm 1 of Hyder et al.
    placement : {"overlapping", "adjacent"}
        Whether the pattern lies on the target, or to its right, as for ``make_reference``.
    layers : int, optional
        The number of unrolled solver iterations. By default 10, or 50 for "paper".
    steps : int, optional
        The number of training steps. By default it depends on the image size.
    crop : int, optional
        Learn a reference of this side, in pixels, from random crops.
    channel : int, optional
        The channel to use. Required if the images have several.
    units : {"auto", "transmittance", "arbitrary"}
        The units of the images' values, as for ``simulate``.
    seed : int
        Seeds the validation split, the batches and the noise.
    photons : float, optional
        Train with the shot noise of this many photons per target pixel.
    specimen : {"amplitude", "phase"}
        The property of the transmission that the images represent.
    max_phase : float
        The phase delay of the highest value of a phase specimen, in radians.
    modulation : {"amplitude", "phase"}
        Whether the reference absorbs light or delays it.
    value_range : (float, float)
        The reference's lowest and highest transmission, or phase in units of π.
    levels : int, optional
        The number of quantization levels; 2 gives a binary mask.
    sparsity : float, optional
        The maximum fraction of pixels that transmit.
    block : int, optional
        Confine the reference to a square of this side, in pixels.
    block_position : (float, float)
        The block's relative (y, x) position: (0, 0) is the top left, and (0.5, 0.5) the centre.
    feature : int
        The side in pixels of the square cells of the pattern.
    pixel_size_um : float, optional
        The size of a mask pixel in µm. By default that of the images.
    device : {"auto", "cpu", "cuda", "mps"}
        The device to train on.
    support : array, optional
        Has the target's shape. The pattern is zero wherever this is.
    operators : (A, B), optional
        Custom operators, as for ``simulate``.

    Returns
    -------
    Reference
        The last checkpoint or, if its validation PSNR is no higher than before training, that with the highest.

    Examples
    --------
    >>> images = np.random.default_rng(0).random((8, 16, 16))
    >>> reference = learn_reference(images, layers=3, steps=2, levels=2)
    >>> reference.image.shape, reference.schedule.shape
    ((16, 16), (3, 3))
    """
    return ReferenceTrainer(images, LearningSettings.from_keywords(locals()), support, operators).run()


class ReferenceTrainer:
    """One training run. Other threads may read its results while it is in progress."""

    def __init__(
        self,
        images: ImageCollection,
        settings: LearningSettings,
        support: np.ndarray | None = None,
        operators: tuple[Any, Any] | None = None,
    ) -> None:
        self.settings = settings
        self.is_default_recipe = settings.recipe == "default"
        self.device = choose_device(settings.device)
        self.rng = np.random.default_rng(settings.seed)
        self.data = TrainingData(images, settings, self.rng)
        shape = self.data.crop_shape
        self.model = ConstrainedForwardModel(shape, settings, support, operators)
        self.network = UnrolledNetwork(self.model, settings.depth, method=settings.recipe).to(self.device)

        pixel_budget = BATCH_PIXEL_COUNT if self.is_default_recipe else 2 * BATCH_PIXEL_COUNT
        self.batch_size = int(np.clip(pixel_budget // prod(shape), 1, MAX_BATCH_SIZE))
        pixel_count = self.batch_size * prod(shape)
        default_step_count = np.clip(STEP_BUDGET / pixel_count**STEP_COST_EXPONENT, MIN_STEP_COUNT, MAX_STEP_COUNT)
        self.step_count = settings.steps or int(default_step_count)
        byte_count = BYTES_PER_PIXEL_AND_ITERATION * settings.depth * self.batch_size * self.model.support.numel()
        require_memory(byte_count, "Learning", "set `crop` or reduce `layers`")

        self.optimizers: list[tuple[GradientDescent, float]]
        """Each with its learning rate."""
        self.noise_weight = 0.0
        """The strength of the countermeasures, from 0 for a nominal batch to 1 for a single image."""
        if self.is_default_recipe:
            self.noise_weight = max(0, 1 - log(self.batch_size, NOMINAL_BATCH_SIZE))
            learning_rate = np.interp(self.noise_weight, (0, 1), (PATTERN_LEARNING_RATE, SINGLE_IMAGE_LEARNING_RATE))
            self.optimizers = [
                (Adam(self.model.pattern), float(learning_rate)),
                (Adam(self.network.schedule), SCHEDULE_LEARNING_RATE),
            ]
        else:
            batch_factor = min(self.batch_size / NOMINAL_BATCH_SIZE, 1) ** 0.5
            self.optimizers = [(GradientDescent(self.model.pattern), batch_factor * PATTERN_LEARNING_RATE)]

        self.curves: dict[str, list[float]] = {"step": [], "training_db": [], "validation_db": []}
        """One element for each checkpoint. The keys are saved in the provenance."""
        self.best_reference = self._to_reference()
        self.best_step = 0

    def run(self, on_progress: ProgressCallback = ignore_progress) -> Reference:
        """Train, and return the best reference. At a checkpoint, the progress has the current one as its preview."""
        training_psnrs_db = []
        for step in range(self.step_count + 1):
            preview = None
            with guard_device(self.device):
                training_psnrs_db.append(self._run_training_step(step) if step else self._evaluate_initial_batch())
                if self._is_checkpoint(step):
                    preview = self._record_checkpoint(step, float(np.mean(training_psnrs_db)))
                    training_psnrs_db.clear()
            on_progress(Progress("Learning", step, self.step_count, preview))
        return self.get_best_reference()

    def get_best_reference(self) -> Reference:
        """Return the checkpoint of ``best_step``, which may be the untrained one."""
        record = {
            "settings": self.settings.model_dump(mode="json"),
            "kept_step": self.best_step,
            "training_images": len(self.data.training_planes),
            "validation_images": self.data.validation_plane_count,
            **{name: list(curve) for name, curve in self.curves.items()},
        }
        return replace(self.best_reference, provenance={"learned": record})

    def format_summary(self) -> str:
        psnrs_db = self.curves["validation_db"]
        kept_psnr_db = psnrs_db[self.curves["step"].index(self.best_step)]
        return format_learning_summary(psnrs_db[0], kept_psnr_db, self.settings.depth, self.best_step)

    def make_plot(self) -> Plot:
        # The training thread extends the validation curve last.
        count = len(self.curves["validation_db"])
        return make_learning_plot(
            self.curves["step"][:count],
            self.curves["training_db"][:count],
            self.curves["validation_db"][:count],
            self.best_step,
        )

    @torch.no_grad()
    def _evaluate_initial_batch(self) -> float:
        return _compute_mean_psnr(self._compute_errors(self.data.sample_batch(self.batch_size), self.rng))

    def _run_training_step(self, step: int) -> float:
        """Update the parameters in step number ``step``, from 1, and return the batch's PSNR before the update."""
        # Quantization from the first step would freeze the pattern before its structure has converged.
        self.model.quantize = 2 * step > self.step_count
        errors = self._compute_errors(self.data.sample_batch(self.batch_size), self.rng)
        self.model.quantize = True
        loss = (errors.log() if self.is_default_recipe else errors).mean()
        parameters = [optimizer.parameter for optimizer, _ in self.optimizers]
        decay = compute_cosine_decay(step - 1, self.step_count)
        gradients = [gradient.nan_to_num(0, 0, 0) for gradient in torch.autograd.grad(loss, parameters)]
        if self.noise_weight:
            gradients[0] = _compress_spectrum(gradients[0], 1 - self.noise_weight / 2)
        for (optimizer, learning_rate), gradient in zip(self.optimizers, gradients, strict=True):
            # The gradient's magnitude diverges near a zero of the wave, so only its direction is used.
            direction = gradient / (gradient.square().mean().sqrt() + 1e-30)
            optimizer.apply_gradient(direction, learning_rate * decay)
        with torch.no_grad():
            # A margin around [0, 1] keeps gradient noise from turning saturated cells gray.
            self.model.pattern.clamp_(-self.noise_weight, 1 + self.noise_weight)
            self.network.schedule[:, REFLECTION_COLUMN].clamp_(0, 1)
        return _compute_mean_psnr(errors.detach())

    def _compute_errors(self, images: np.ndarray, rng: np.random.Generator) -> Tensor:
        """Return the mean squared error of each reconstruction, differentiable in the pattern and the schedule."""
        truth = self.model.to_fields(to_tensor(images, self.device))
        operator = self.model.build_operator()
        intensities = compute_intensity(operator.forward(truth))
        if self.settings.photons:
            exact_intensities = intensities.detach().cpu().numpy()
            photons = self.settings.photons * operator.pixel_multiplicity
            # Shot noise is nearly independent of the signal in the amplitude, so it is a constant offset there.
            noise = np.sqrt(rng.poisson(photons * exact_intensities) / photons) - np.sqrt(exact_intensities)
            intensities = (intensities.sqrt() + to_tensor(noise, self.device)).square()
        (estimates,) = self.network.compute_iterates(operator, intensities)
        return (estimates - truth).abs().square().mean((-2, -1)) + 1e-12

    def _is_checkpoint(self, step: int) -> bool:
        """Return True at step 0 and at up to ``CHECKPOINT_COUNT`` evenly spaced steps, including the last."""
        return step * CHECKPOINT_COUNT // self.step_count > (step - 1) * CHECKPOINT_COUNT // self.step_count

    @torch.no_grad()
    def _record_checkpoint(self, step: int, training_psnr_db: float) -> Reference:
        """Evaluate the current reference on the validation set, and return it."""
        crops = self.data.validation_crops
        batches = np.array_split(crops, ceil(len(crops) / self.batch_size))
        noise_rng = np.random.default_rng(self.settings.seed)  # All checkpoints use the same random stream.
        errors = torch.cat([self._compute_errors(batch, noise_rng) for batch in batches])
        validation_psnr_db = _compute_mean_psnr(errors)
        reference = self._to_reference()
        # The maximum over a few validation images is mostly noise, whereas the last step has the least gradient noise.
        # It therefore competes only with the untrained reference.
        competing_psnrs_db = self.curves["validation_db"][: 1 if step == self.step_count else None]
        if validation_psnr_db > max(competing_psnrs_db, default=-np.inf):
            self.best_reference, self.best_step = reference, step
        self.curves["step"].append(step)
        self.curves["training_db"].append(training_psnr_db)
        self.curves["validation_db"].append(validation_psnr_db)
        return reference

    def _to_reference(self) -> Reference:
        pixel_size_um = self.settings.pixel_size_um
        return replace(
            self.network.to_reference(),
            pixel_size_um=(pixel_size_um, pixel_size_um) if pixel_size_um else self.data.pixel_size_um,
        )


def _compress_spectrum(gradient: Tensor, exponent: float) -> Tensor:
    """Raise the magnitude of each Fourier coefficient to ``exponent``.

    The spectrum of the pattern's gradient is heavy-tailed: it peaks at the few frequencies where the wave of the
    current batch nearly vanishes. Those peaks are noise, as other images have them elsewhere.
    """
    height, width = gradient.shape
    padded_shape = 2 * height, 2 * width
    spectrum = torch.fft.rfft2(gradient, padded_shape)
    gain = (spectrum.abs() + 1e-30) ** (exponent - 1)
    return torch.fft.irfft2(spectrum * gain, padded_shape)[:height, :width]


def _compute_mean_psnr(mean_squared_errors: Tensor) -> float:
    return float(-10 * mean_squared_errors.log10().mean())
