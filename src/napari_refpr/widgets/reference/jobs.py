"""The jobs of the Reference widget."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ...io.images import read_each
from ...runtime.progress import Progress, ProgressCallback
from ...schema.images import ImageStack
from ...schema.reference import Reference
from ...schema.reference_settings import LearningSettings, ReferenceSettings
from ...schema.simulation import SimulationSettings
from ...schema.solver import SolverSettings
from ..common.choosers import ReferenceChoice
from ..common.layers.patterns import render_reference
from ..common.layers.source import LayerSource
from ..common.scripts import Script, format_call

if TYPE_CHECKING:
    from ...planning.comparison import Comparison
    from ...references.learning import ReferenceTrainer


def construct_reference(
    source: LayerSource, settings: ReferenceSettings, on_progress: ProgressCallback
) -> tuple[Reference, Script]:
    on_progress(Progress("Making"))
    from ...references.construction import make_reference

    shape = source.transform.shape[-2:]
    pixel_size_um = source.pixel_size_um
    if pixel_size_um and not settings.pixel_size_um and np.isclose(*pixel_size_um):
        settings = settings.replace(pixel_size_um=pixel_size_um[0])
    call = format_call("make_reference", repr(shape), **settings.get_non_default_values())
    return make_reference(shape, **dict(settings)), Script.from_line(f"reference = {call}")


@dataclass
class LearningJob:
    """Holds the trainer, so that the best reference so far is available after a stop."""

    images: LayerSource | Path
    """A layer, or a directory."""
    support: LayerSource | None
    settings: LearningSettings
    trainer: ReferenceTrainer | None = None
    checkpoints: list[np.ndarray] = field(default_factory=list)
    script: Script = field(default_factory=Script)

    def __call__(self, on_progress: ProgressCallback) -> None:
        on_progress(Progress("Starting"))
        from ...references.learning import ReferenceTrainer

        images: ImageStack | list[ImageStack]
        if isinstance(self.images, Path):
            images = read_each(self.images)
            script = Script.from_line(f"images = rp.read_each({str(self.images)!r})")
        else:
            images = self.images.read_stack()
            script = self.images.build_script("images")
        arguments = ["images"]
        support = None
        if self.support:
            support = np.asarray(self.support.read_stack())
            script += self.support.build_script("support")
            arguments.append("support=support")
        call = format_call("learn_reference", *arguments, **self.settings.get_non_default_values())
        self.script = script + f"reference = {call}"

        def record_checkpoint(progress: Progress) -> None:
            if progress.preview is not None:
                self.checkpoints.append(render_reference(progress.preview))
            on_progress(progress)

        self.trainer = ReferenceTrainer(images, self.settings, support)
        self.trainer.run(record_checkpoint)


def compare_choices(
    source: LayerSource,
    choices: list[ReferenceChoice],
    simulation_settings: SimulationSettings,
    solver_settings: SolverSettings,
    on_progress: ProgressCallback,
) -> Comparison:
    on_progress(Progress("Starting"))
    from ...planning.comparison import get_learned_specimen_settings, run_comparison, select_comparison_shape

    stack = source.read_stack()
    fixed_size_references = [
        reference for choice in choices if not choice.resize and (reference := choice.load_reference())
    ]
    shape = select_comparison_shape(fixed_size_references, stack.data.shape)
    references = {choice.name: choice.build_reference(shape) for choice in choices}
    simulation_settings = simulation_settings.replace(**get_learned_specimen_settings(references))
    return run_comparison(stack, references, simulation_settings, solver_settings, on_progress, assess_learning=True)
