"""Division of a stack into batches of bounded size."""

from collections.abc import Iterator


def iterate_batch_slices(plane_count: int, pixels_per_plane: int, max_batch_pixels: int) -> Iterator[slice]:
    """Return consecutive slices of planes, each with at most ``max_batch_pixels`` but at least one plane."""
    batch_size = max(1, max_batch_pixels // pixels_per_plane)
    return (slice(start, min(start + batch_size, plane_count)) for start in range(0, plane_count, batch_size))
