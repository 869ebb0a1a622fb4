"""The outcome of the solver's convergence test."""

from enum import IntEnum


class ConvergenceStatus(IntEnum):
    """Whether a plane converged and, if not, the probable cause. Saved files store the numbers."""

    CONVERGED = 0
    ITERATION_LIMIT = 1
    LOCAL_MINIMUM = 2
    EXCESS_NOISE = 3
    MODEL_MISMATCH = 4
    UNDERDETERMINED = 5
    REFERENCE_CROSSTALK = 6
    AMBIGUOUS = 7
    FRINGE_MISMATCH = 8
    NO_SIGNAL = 9
    FOCUS_UNCERTAIN = 10
    GEOMETRY_AMBIGUOUS = 11
