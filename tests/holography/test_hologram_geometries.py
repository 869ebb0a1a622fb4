import numpy as np
import pytest
from skimage import data
from synthetic_data import compute_rms, make_cell_phantom, make_smooth_images

import napari_refpr as rp

CELLS = make_cell_phantom(96, [(30, 35), (60, 60)], 7)


@pytest.mark.parametrize(
    "load_image",
    [data.camera, data.text, data.coins, data.cell, lambda: make_smooth_images(128, 128), lambda: 1 - CELLS],
    ids=["camera", "text", "coins", "cell", "smooth", "phantom"],
)
def test_photograph_is_rejected(load_image):
    with pytest.raises(rp.InputError, match="does not look like a hologram"):
        rp.from_hologram(load_image(), wavelength_nm=532, pitch_um=1)


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (np.ones((64, 64)), "constant value 1"),
        (np.full((64, 64), np.nan), "no valid"),
        (CELLS + 1j, "complex"),
        (CELLS[:9], "side"),
    ],
)
def test_invalid_frames_are_rejected(frame, message):
    with pytest.raises(rp.InputError, match=message):
        rp.from_hologram(frame)


def test_fresnel_hologram_is_classified_focused_and_cropped(rng):
    side = 512
    pixel_um = 633 * 100 / 5 / side
    y, x = np.indices((side, side)) - side // 2
    checkerboard = (abs(y - 110) < 45) & (abs(x - 130) < 45) & ((y // 15 + x // 15) % 2 == 0)
    scattered = np.fft.ifftshift(checkerboard * np.exp(2j * np.pi * rng.random(checkerboard.shape)))
    wave = np.fft.fftshift(np.fft.fft2(scattered)) * np.exp(-1j * np.pi * 5**2 * (y**2 + x**2) / (633 * 100))
    frame = rng.poisson(1e3 * abs(1 + 0.3 * wave / wave.std()) ** 2)
    measurement = rp.from_hologram(frame, wavelength_nm=633, pitch_um=5)
    result = rp.reconstruct(measurement)
    assert measurement.optics.kind == "fresnel"
    assert measurement.optics.distance_mm == pytest.approx(100, rel=0.03)
    assert result.grid.pixel_size_um == pytest.approx((pixel_um, pixel_um), rel=0.03)
    assert result.image.size < frame.size / 2
    assert checkerboard[measurement.reference.target_slices].sum() == checkerboard.sum()
    assert np.corrcoef(result.amplitude.ravel(), checkerboard[measurement.reference.target_slices].ravel())[0, 1] > 0.95


@pytest.mark.parametrize("photons", [None, 1e4])
@pytest.mark.parametrize("kind", ["off-axis", "in-line"])
def test_simulated_hologram_recovers_specimen(kind, photons):
    target = 1 - 0.7 * CELLS
    measurement = rp.simulate(target, hologram=kind, photons=photons, pixel_size_um=0.5, seed=0)
    result = rp.reconstruct(measurement)
    assert measurement.counts.shape == target.shape
    assert result.converged
    assert result.grid.pixel_size_um == (0.5, 0.5)
    assert compute_rms(result.amplitude - target) < (0.1 if kind == "off-axis" else 0.35) * target.std()


def test_simulated_bad_pixels_are_masked():
    detector = {"dead_fraction": 0.002, "hot_fraction": 0.002}
    measurement = rp.simulate(CELLS, hologram="off-axis", specimen="phase", photons=1e4, detector=detector, seed=0)
    assert measurement.mask.mean() == pytest.approx(0.004, abs=0.002)
    assert compute_rms(rp.reconstruct(measurement).phase - CELLS) < 0.02
