"""Synthetic inputs with known ground truth, and error metrics, implemented independently of the package."""

import numpy as np
from scipy import ndimage


def make_smooth_images(*shape, seed=0):
    """Return low-pass filtered random images, normalized to the range 0 to 1."""
    image = ndimage.gaussian_filter(np.random.default_rng(seed).random(shape), 1.5, axes=(-2, -1))
    return ((image - image.min()) / np.ptp(image)).astype(np.float32)


def compute_diffraction_pattern(field, frame_shape=None):
    """Return |F(field)|², with zero frequency at the centre of the frame."""
    frame_shape = frame_shape or (2 * field.shape[-2], 2 * field.shape[-1])
    return np.fft.fftshift(abs(np.fft.fft2(field.astype(complex), frame_shape, norm="ortho")) ** 2, (-2, -1))


def compute_explicit_fourier_sum(field, frame_shape, centre, period, defocus=0):
    """Evaluate the Fourier sum directly, for any centre, sampling and defocus."""

    def make_dft_matrix(axis):
        frequencies = (np.arange(frame_shape[axis]) - centre[axis]) / period[axis]
        return np.exp(-2j * np.pi * np.outer(frequencies, np.arange(field.shape[axis]))) / period[axis] ** 0.5

    radius = np.hypot(*make_centered_coordinates(field.shape))
    defocused_field = field * np.exp(1j * defocus * (2 * radius / max(field.shape)) ** 2)
    return make_dft_matrix(0) @ defocused_field @ make_dft_matrix(1).T


def make_centered_coordinates(shape):
    """Return the y and x coordinates of each pixel relative to the centre of the image."""
    return np.indices(shape) - (np.reshape(shape, (2, 1, 1)) - 1) / 2


def compute_rms(difference):
    return np.sqrt(np.mean(abs(difference) ** 2, axis=(-2, -1)))


def compute_psnr(image, truth):
    """Return the PSNR of each plane in dB, for a peak value of 1."""
    return -20 * np.log10(compute_rms(np.asarray(image, np.result_type(image, float)) - truth) + 1e-9)


def make_asymmetric_particle(shape=(40, 40), seed=0):
    """Return 12 Gaussian spots at random positions near the centre of a tile."""
    rng = np.random.default_rng(seed)
    y, x = make_centered_coordinates(shape)
    positions = 0.3 * min(shape) * np.sqrt(rng.random(12)) * np.exp(2j * np.pi * rng.random(12))
    image = sum(rng.uniform(0.5, 1) * np.exp(-(abs(x + 1j * y - position) ** 2) / 5) for position in positions)
    return image / image.std()


def make_posed_tiles(image, angles, shifts=None, mirrored=None):
    """Return copies of ``image`` that are mirrored, rotated and shifted by the documented pose convention."""
    shifts = np.zeros((len(angles), 2)) if shifts is None else shifts
    mirrored = np.zeros(len(angles), bool) if mirrored is None else mirrored
    return np.array(
        [
            ndimage.shift(
                ndimage.rotate(image[:, ::-1] if is_mirrored else image, np.degrees(angle), reshape=False), shift
            )
            for angle, shift, is_mirrored in zip(angles, shifts, mirrored, strict=True)
        ]
    )


def compute_angular_error_deg(estimated_angles, angles, symmetry=1):
    """Return the error of each angle after the mean rotation is removed."""
    errors = np.exp(1j * symmetry * (estimated_angles - angles))
    return np.degrees(abs(np.angle(errors / errors.mean()))) / symmetry


def make_textured_shapes(count, side, seed=0):
    """Return bright textured shapes with sharp edges, which cover half of a black background."""
    rng = np.random.default_rng(seed)
    level_set = ndimage.gaussian_filter(rng.standard_normal((count, side, side)), side / 8, axes=(1, 2))
    is_inside = level_set > np.median(level_set, axis=(1, 2), keepdims=True)
    return (is_inside * (0.55 + 0.45 * make_smooth_images(count, side, side, seed=seed))).astype(np.float32)


def make_cell_phantom(side, centers, radius):
    """Return circular cells of height 1 at the (y, x) ``centers``, on a zero background."""
    rows, columns = np.indices((side, side))
    return sum((1 - ((rows - y) ** 2 + (columns - x) ** 2) / radius**2).clip(0) ** 1.5 for y, x in centers)


def propagate_field(field, distance_um, wavelength_um, pitch_um):
    """Propagate by the angular spectrum method, with transparent padding and without the plane wave's phase."""
    height, width = field.shape
    frequency = np.hypot(np.fft.fftfreq(2 * height, pitch_um)[:, None], np.fft.fftfreq(2 * width, pitch_um))
    phase = 2 * np.pi * distance_um * (np.sqrt(wavelength_um**-2 - frequency**2) - 1 / wavelength_um)
    return 1 + np.fft.ifft2(np.fft.fft2(field - 1, frequency.shape) * np.exp(1j * phase))[:height, :width]


def make_ring_tiles(rng, corner_count, count=150, side=48, radius=11, radius_spread=0):
    """Return Poisson counts of rings of unequally bright sites, and the rotation of each ring.

    The sites lie at the corners of a regular polygon or, if ``corner_count`` is 0 or None, at random angles.
    """
    y, x = make_centered_coordinates((side, side))
    angles = rng.uniform(0, 2 * np.pi, count)
    intensities = np.zeros((count, side, side))
    for tile, angle in zip(intensities, angles, strict=True):
        if corner_count:
            site_angles = angle + 2 * np.pi * np.arange(corner_count) / corner_count
        else:
            site_angles = rng.uniform(0, 2 * np.pi, 14)
        scale = 1 + radius_spread * rng.normal() if radius_spread else 1
        for site in radius * scale * np.exp(1j * site_angles):
            tile += rng.gamma(2, 1.5) * np.exp(-(abs(x - 1j * y - site) ** 2) / 4.5)
    return rng.poisson(intensities + 0.02), angles
