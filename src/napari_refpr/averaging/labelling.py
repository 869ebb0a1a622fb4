"""Incomplete labelling: the sites of sparse counts, and surrogates in which each site is labelled independently."""

import numpy as np
from scipy import ndimage

SITE_SIGMA_FRACTION = 1 / 32
"""Relative to the tile's side. Counts within this distance belong to one site."""
MIN_SITE_FRACTION = 0.1
"""A site reaches this fraction of the image's maximum."""
MIN_SITE_COUNT = 3
"""Two sites have no shape but their distance, which any particle can supply."""


def find_fragments(tiles: np.ndarray) -> np.ndarray:
    """Flag the tiles with too few sites to show a shape. If most tiles have two sites, those are the particles."""
    site_counts = _find_sites(tiles).sum((1, 2))
    return (site_counts < MIN_SITE_COUNT) & (np.mean(site_counts == MIN_SITE_COUNT - 1) <= 0.5)


def shuffle_sites(aligned: np.ndarray) -> np.ndarray:
    """Permute the (n, Y, X) ``aligned`` tiles separately within the Voronoi cell of each site of their mean."""
    is_site = _find_sites(aligned.mean(0, keepdims=True))[0]
    nearest = ndimage.distance_transform_edt(~is_site, return_distances=False, return_indices=True)
    cells = ndimage.label(is_site)[0][tuple(nearest)]
    rng = np.random.default_rng(0)
    permutations = np.array([rng.permutation(len(aligned)) for _ in range(cells.max() + 1)])
    return np.take_along_axis(aligned, np.moveaxis(permutations[cells], -1, 0), 0)


def _find_sites(images: np.ndarray) -> np.ndarray:
    blurred = ndimage.gaussian_filter(images, SITE_SIGMA_FRACTION * min(images.shape[1:]), axes=(1, 2))
    is_maximum = blurred == ndimage.maximum_filter(blurred, 3, axes=(1, 2))
    return is_maximum & (blurred > MIN_SITE_FRACTION * blurred.max((1, 2), keepdims=True))
