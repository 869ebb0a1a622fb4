"""Chunked processing of large stacks with dask."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ..runtime.errors import InputError
from ..schema.images import Array, as_lazy

MAX_EAGER_PIXELS = 2**26


def load_if_small(array: Array, scheduler_address: str | None) -> Array:
    """Return a lazy array for a large stack or for a cluster, and otherwise a NumPy array."""
    is_large_stack = array.size > MAX_EAGER_PIXELS and array.ndim > 2
    return as_lazy(array) if scheduler_address or is_large_stack else np.asarray(array)


@contextmanager
def use_scheduler(address: str | None) -> Iterator[None]:
    """Compute lazy arrays on the cluster at ``address``, or locally one chunk at a time, as torch uses every core."""
    import dask
    from tqdm.dask import TqdmCallback

    if address is None:
        with dask.config.set(scheduler="synchronous"), TqdmCallback(leave=False, disable=None, delay=1):
            yield
        return
    try:
        from .cluster import connect_to_cluster
    except ImportError:
        raise InputError("--scheduler requires dask.distributed: pip install distributed") from None
    with connect_to_cluster(address):
        yield
