"""The training images of the denoiser and the schedules. None is used to measure a published result.

The photographs are distributed with scikit-image, which lists each as CC0, public domain or free of known
restrictions. Its micrographs of cells and tissue are excluded, as they are test data.
"""

import numpy as np
from scipy import ndimage
from skimage import color, data, transform

from napari_refpr.numerics.rescaling import normalize_min_max
from napari_refpr.references.textures import make_texture

PHOTOGRAPH_NAMES = "astronaut brick camera chelsea coffee coins grass gravel hubble_deep_field retina rocket text"
MAGNIFICATIONS = (0.4, 0.7, 1, 1.5)


def load_photographs():
    """Return each photograph at each magnification, as a normalized greyscale image."""
    images = []
    for name in PHOTOGRAPH_NAMES.split():
        photograph = getattr(data, name)()
        grayscale = normalize_min_max(color.rgb2gray(photograph) if photograph.ndim == 3 else photograph.astype(float))
        images += [normalize_min_max(transform.rescale(grayscale, scale, order=3)) for scale in MAGNIFICATIONS]
    return images


def make_dead_leaves_image(side, rng):
    """Return overlapping discs with power-law radii and a random edge blur, rendered at twice the resolution."""
    image = np.zeros((2 * side, 2 * side), np.float32)
    y, x = np.ogrid[: 2 * side, : 2 * side]
    radii = rng.uniform(4, 10) / np.sqrt(rng.uniform(1e-3, 1, rng.integers(20, 400)))
    for radius in np.sort(radii)[::-1]:
        center_y, center_x = rng.uniform(0, 2 * side, 2)
        image[(y - center_y) ** 2 + (x - center_x) ** 2 < radius**2] = rng.random()
    image = transform.downscale_local_mean(ndimage.gaussian_filter(image, rng.uniform(0, 2)), 2)
    return normalize_min_max(image + rng.uniform(0, 0.3) * make_texture((side, side), rng))


def make_fluorescence_image(side, rng):
    """Return blurred point emitters on a faint background."""
    emitters = (rng.random((side, side)) < 10 ** rng.uniform(-3, -1.7)) * rng.random((side, side))
    image = normalize_min_max(ndimage.gaussian_filter(emitters, rng.uniform(0.7, 3)))
    return normalize_min_max(image + 10 ** rng.uniform(-2, -0.5) * make_texture((side, side), rng))


def make_square_texture(side, rng):
    return make_texture((side, side), rng)


def make_synthetic_images(count, side, rng):
    generators = [make_square_texture] * 3 + [make_dead_leaves_image] * 2 + [make_fluorescence_image]
    return [generators[index % len(generators)](side, rng) for index in range(count)]


def sample_crop(images, side, rng):
    """Return a random crop of a random image that is large enough, rotated by a random multiple of 90°."""
    candidates = [image for image in images if min(image.shape) >= side]
    image = candidates[rng.integers(len(candidates))]
    top, left = rng.integers(np.array(image.shape) - side + 1)
    return np.rot90(image[top : top + side, left : left + side], rng.integers(4))
