"""Cache blocking of large planes: on a CPU, allocating full-size intermediates costs more than the transforms."""

from collections.abc import Callable

from torch import Tensor

BLOCK_SIZE = 2**18
"""In tensor elements."""
MIN_BLOCK_COUNT = 4
"""A tensor of at most this many blocks is processed whole."""


def compute_in_blocks(function: Callable[[slice], Tensor], like: Tensor, out: Tensor | None = None) -> Tensor:
    """Concatenate ``function(lines)`` over slices of the second-to-last axis of ``like``.

    ``out`` may be used as storage for the result, which is always returned.
    """
    if like.numel() <= MIN_BLOCK_COUNT * BLOCK_SIZE or like.requires_grad or not like.is_cpu:
        return function(slice(None))
    line_count = like.shape[-2]
    lines_per_block = max(1, BLOCK_SIZE * line_count // like.numel())
    for start in range(0, line_count, lines_per_block):
        lines = slice(start, start + lines_per_block)
        block = function(lines)
        if out is None:
            out = block.new_empty(*block.shape[:-2], line_count, block.shape[-1])
        out[..., lines, :] = block
    assert out is not None
    return out


def map_lines(function: Callable[[Tensor], Tensor], values: Tensor) -> Tensor:
    """Return ``function(values)`` for a function that acts on the last axis only."""
    return compute_in_blocks(lambda lines: function(values[..., lines, :]), values)
