import numpy as np
import pytest
from cell_phantoms import SHAPE, make_cell_phase
from scipy import ndimage

from napari_refpr.holography.cells.segmentation import segment_phase
from napari_refpr.schema.cells import SegmentationSettings


def segment_frame(phase, **settings):
    return segment_phase(phase, SegmentationSettings(**settings))


def make_noise(rng, sigma):
    noise = ndimage.gaussian_filter(rng.normal(size=SHAPE), 1.5)
    return sigma * noise / noise.std()


def test_outline_includes_the_mass_of_strong_and_weak_cells(rng):
    cells = [make_cell_phase((48, 35, 25, 6)), make_cell_phase((48, 95, 20, 0.5))]
    labels = segment_frame(sum(cells) + make_noise(rng, 0.01))
    assert labels.max() == 2
    for label, cell in enumerate(cells, 1):
        assert cell[labels == label].sum() > 0.99 * cell.sum()
        assert (labels == label).sum() == pytest.approx((cell > 0).sum(), rel=0.07)


@pytest.mark.parametrize("combine", [np.add, np.maximum])
def test_touching_cells_are_split_unless_split_ratio_is_zero(rng, combine):
    phase = combine(make_cell_phase((48, 44, 25, 4)), make_cell_phase((48, 82, 19, 2))) + make_noise(rng, 0.02)
    labels = segment_frame(phase)
    assert labels.max() == 2
    assert (labels[48, 25:61] == labels[48, 44]).all()
    assert (labels[48, 71:98] == labels[48, 82]).all()
    assert segment_frame(phase, split_ratio=0).max() == 1


def test_flat_cells_in_one_halo_are_split(rng):
    discs = np.minimum(make_cell_phase((48, 45, 20, 12), (48, 83, 20, 12)), 3)
    halo = np.sqrt(make_cell_phase((48, 45, 27, 1), (48, 64, 27, 1), (48, 83, 27, 1)))
    assert segment_frame(np.maximum(discs, halo) + make_noise(rng, 0.1)).max() == 2


def test_cell_with_two_organelles_is_not_split(rng):
    for _ in range(4):
        phase = make_cell_phase((48, 64, 40, 1), (48, 49, 8, 1.6), (48, 79, 8, 1.6)) + make_noise(rng, 0.03)
        assert segment_frame(phase).max() == 1


@pytest.mark.parametrize("seed", range(6))
def test_noise_does_not_split_a_margin_of_four_sigmas_from_its_cell(seed):
    cell = np.minimum(make_cell_phase((48, 64, 42, 2)), 0.2) + make_cell_phase((48, 50, 14, 1.5))
    assert segment_frame(cell + make_noise(np.random.default_rng(seed), 0.05)).max() == 1


def test_thin_region_belongs_to_its_cell_and_enclosed_background_does_not(rng):
    noise = make_noise(rng, 0.05)
    phase = make_cell_phase((48, 64, 40, 3)) + noise
    phase[40:44, 50:54] = 0.1
    phase[50:60, 70:80] = noise[50:60, 70:80]
    labels = segment_frame(phase)
    assert labels[40:44, 50:54].all()
    assert not labels[50:60, 70:80].any()


@pytest.mark.parametrize("sigma", [0, 0.002, 0.3])
def test_empty_frame_has_no_cells(rng, sigma):
    assert not segment_frame(make_noise(rng, sigma)).any()


def test_non_finite_frame_has_no_cells():
    assert not segment_frame(np.full(SHAPE, np.nan)).any()


def test_ringing_is_not_a_cell():
    field = np.exp(2.5j * (make_cell_phase((48, 64, 15, 1)) > 0))
    pupil = np.hypot(np.fft.fftfreq(SHAPE[0])[:, None], np.fft.fftfreq(SHAPE[1])) < 0.11
    assert segment_frame(np.angle(np.fft.ifft2(np.fft.fft2(field) * pupil))).max() == 1


def test_residual_background_is_not_part_of_a_cell():
    phase = make_cell_phase((48, 64, 15, 2), (48, 64, 45, 0.005))
    assert segment_frame(phase).sum() == pytest.approx(np.pi * 15**2, rel=0.05)


def test_debris_and_weak_objects_are_selected_by_the_settings():
    phase = make_cell_phase((48, 45, 35, 3), (20, 110, 2, 1), (70, 110, 12, 0.1))
    assert segment_frame(phase).max() == 1
    assert segment_frame(phase, min_diameter_px=0)[20, 110]
    assert segment_frame(phase, min_peak_rad=0.05)[70, 110]
    assert not segment_frame(phase, min_diameter_px=80).any()
