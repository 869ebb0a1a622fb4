import numpy as np
import pytest
from synthetic_data import compute_psnr, make_smooth_images

import napari_refpr as rp


@pytest.mark.parametrize("kind", ["default", "uniform", "binary"])
def test_random_reference_is_a_reproducible_transmission(kind):
    first, repeated, reseeded = (rp.make_reference((21, 34), kind=kind, seed=seed).image for seed in (1, 1, 2))
    assert first.shape == (21, 34)
    assert 0 <= first.min() < first.max() <= 1
    np.testing.assert_array_equal(first, repeated)
    assert (first != reseeded).any()


def test_default_outperforms_uniform_which_outperforms_flat():
    images = make_smooth_images(8, 48, 48)
    references = [rp.make_reference((48, 48), kind=kind) for kind in ("default", "uniform", "flat")]
    psnrs_db = [
        compute_psnr(rp.reconstruct(rp.simulate(images, reference), layers=15).image, images).mean()
        for reference in references
    ]
    assert psnrs_db[0] - 10 > psnrs_db[1] > psnrs_db[2]


def test_only_integer_images_are_rescaled():
    assert rp.Reference(np.full((4, 4), 3.0)).image.max() == 3
    assert rp.Reference(np.full((4, 4), 255, np.uint8)).image.max() == 1


def test_resizing_is_bilinear():
    ramp = rp.Reference(np.tile(np.arange(4.0), (4, 1)))
    np.testing.assert_allclose(rp.resize_reference(ramp, (6, 8)).image[0], [0, 0.25, 0.75, 1.25, 1.75, 2.25, 2.75, 3])


def test_resized_phase_reference_has_unit_magnitude():
    resized = rp.resize_reference(rp.make_reference((16, 16), modulation="phase"), (23, 40))
    np.testing.assert_allclose(abs(resized.image), 1, atol=1e-6)


def test_pattern_consists_of_feature_sized_cells():
    reference = rp.make_reference((30, 32), feature=3, pixel_size_um=5)
    np.testing.assert_array_equal(reference.image, np.kron(reference.image[::3, ::3], np.ones((3, 3)))[:, :32])
    assert reference.pixel_size_um == (5, 5)


@pytest.mark.parametrize(
    ("image", "message"),
    [(np.full((8, 8), np.nan), "NaN"), (np.ones((2, 8, 8)), "one plane"), (np.ones((2, 8)), "side")],
)
def test_invalid_reference_raises_input_error(image, message):
    with pytest.raises(rp.InputError, match=message):
        rp.Reference(image)


@pytest.mark.parametrize("modulation", ["amplitude", "phase"])
def test_adjacent_reference_is_the_same_pattern_to_the_right_of_the_target(modulation):
    overlapping = rp.make_reference((20, 24), modulation=modulation)
    adjacent = rp.make_reference((20, 24), modulation=modulation, placement="adjacent")
    np.testing.assert_array_equal(adjacent.image, np.hstack([np.zeros((20, 24)), overlapping.image]))
    assert adjacent.window == (0, 0, 20, 24)

    resized = rp.resize_reference(adjacent, (30, 28))
    expected_pattern = rp.resize_reference(overlapping, (30, 28)).image
    np.testing.assert_array_equal(resized.image, np.hstack([np.zeros((30, 28)), expected_pattern]))
    assert resized.window == (0, 0, 30, 28)


def test_placement_of_a_separated_kind_raises_input_error():
    with pytest.raises(rp.InputError, match=r"`placement`.*pinhole"):
        rp.make_reference((16, 16), kind="pinhole", placement="adjacent")
