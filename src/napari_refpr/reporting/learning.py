"""The summary and the learning curves of reference learning."""

from collections.abc import Sequence

from ..runtime.messages import format_count
from .plots import Curve, Panel, Plot


def format_learning_summary(untrained_psnr_db: float, kept_psnr_db: float, iteration_count: int, best_step: int) -> str:
    return (
        f"{kept_psnr_db:.1f} dB after {format_count(iteration_count, 'iteration')} on the validation "
        f"images, from {untrained_psnr_db:.1f} dB untrained. Kept step {best_step}."
    )


def make_learning_plot(
    steps: Sequence[float], training_psnr_db: Sequence[float], validation_psnr_db: Sequence[float], best_step: int
) -> Plot:
    curves = [Curve("training", steps, training_psnr_db), Curve("validation", steps, validation_psnr_db)]
    return Plot("Step", [Panel("PSNR (dB)", curves)], markers=[(best_step, "kept")])
