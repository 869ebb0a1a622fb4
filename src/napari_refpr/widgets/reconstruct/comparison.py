"""A run that is kept, to be displayed beside later runs on the same iteration slider."""

from dataclasses import dataclass, replace

from ...reporting.plots import Curve, Panel, Plot
from ..common.layers.metadata import ReconstructionMetadata
from .runs import Run

MAX_DIFFERENCE_LENGTH = 22
"""In characters. A longer caption would extend over the next panel."""


@dataclass(frozen=True)
class KeptRun:
    run: Run
    metadata: ReconstructionMetadata

    def can_compare(self, run: Run, metadata: ReconstructionMetadata) -> bool:
        """Return whether ``run`` is another run with the same planes and the same main component."""
        return (
            run is not self.run
            and run.main_component == self.run.main_component
            and metadata.transform.shape == self.metadata.transform.shape
        )


@dataclass(frozen=True)
class Comparison:
    kept: KeptRun
    current_title: str

    def get_role(self, run: Run) -> str:
        return "kept" if run is self.kept.run else "current"

    def describe_difference(self, run: Run) -> str:
        """Return the terms of the title of ``run`` that the other title lacks. Titles omit the default settings."""
        titles = [self.current_title.split(", "), self.kept.metadata.title.split(", ")]
        terms, other_terms = reversed(titles) if run is self.kept.run else titles
        text = ", ".join(term for term in terms if term not in other_terms) or (
            "" if terms == other_terms else "default"
        )
        return text if len(text) <= MAX_DIFFERENCE_LENGTH else f"{text[: MAX_DIFFERENCE_LENGTH - 1]}…"

    def make_plot(self, current_run: Run, plane: int) -> Plot:
        """Plot the curves of both runs, with the stages of the current one."""
        plot = current_run.make_plot(plane)
        plots = {
            self._format_label(current_run): plot,
            self._format_label(self.kept.run): self.kept.run.make_plot(plane),
        }
        panels = []
        for quantity in dict.fromkeys(panel.label for each_plot in plots.values() for panel in each_plot.panels):
            # An empty curve keeps the colors of all panels equal if only one run has a ground truth.
            empty_panel = Panel(quantity, [Curve("", [], [])])
            run_panels = {
                label: next((panel for panel in each_plot.panels if panel.label == quantity), empty_panel)
                for label, each_plot in plots.items()
            }
            curves = [replace(panel.curves[0], label=label) for label, panel in run_panels.items()]
            panels.append(Panel(quantity, curves, any(panel.is_log_scale for panel in run_panels.values())))
        return replace(plot, panels=panels)

    def _format_label(self, run: Run) -> str:
        return ": ".join(filter(None, [self.get_role(run), self.describe_difference(run)]))
