"""The calls that a solver has received, from which a lazy reconstruction repeats its run."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self


class Extension(NamedTuple):
    start_iteration: int
    iteration_count: int


@dataclass(frozen=True)
class RunLog:
    extensions: tuple[Extension, ...] = ()
    iteration_count: int | None = 0
    """The iteration that the solver was advanced to. None means to the end."""
    finishes_before_extending: bool = False
    """Whether planes that need more iterations than those solved so far finish before the first extension."""

    def advance_to(self, iteration_count: int | None) -> Self:
        if iteration_count is None or self.iteration_count is None:
            return replace(self, iteration_count=None)
        return replace(self, iteration_count=max(iteration_count, self.iteration_count))

    def append_extension(self, extension: Extension, finishes_first: bool = False) -> Self:
        finishes_first |= self.finishes_before_extending
        return type(self)((*self.extensions, extension), extension.start_iteration, finishes_first)

    def compute_max_iteration_count(self, planned_count: int) -> int:
        """``planned_count`` is the most that a plane can run before the first extension."""
        if not self.extensions:
            return planned_count if self.iteration_count is None else self.iteration_count
        max_delay = planned_count - self.extensions[0].start_iteration if self.finishes_before_extending else 0
        return max_delay + (sum(self.extensions[-1]) if self.iteration_count is None else self.iteration_count)
