import numpy as np
import pytest
import torch
from synthetic_data import compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.references import learning
from napari_refpr.schema.images import Grid
from napari_refpr.schema.reference_settings import LearningSettings

TRAINING_IMAGES = make_smooth_images(24, 16, 16)
TEST_IMAGES = make_smooth_images(20, 16, 16, seed=1)


def measure_test_psnr(reference, specimen="amplitude", **solver_settings):
    measurement = rp.simulate(TEST_IMAGES, reference, specimen=specimen)
    return compute_psnr(rp.reconstruct(measurement, **solver_settings).image, TEST_IMAGES).mean()


def learn_small_reference(images=TRAINING_IMAGES, **settings):
    return rp.learn_reference(images, **{"layers": 4, "steps": 30} | settings)


@pytest.mark.parametrize("specimen", ["amplitude", "phase"])
def test_learned_reference_outperforms_the_default_on_test_images(specimen):
    learned = learn_small_reference(steps=80, specimen=specimen)
    assert learned.schedule.shape == (4, 3)
    assert (
        measure_test_psnr(learned, specimen, layers=4)
        > measure_test_psnr(rp.make_reference((16, 16)), specimen, layers=4) + 2
    )


def test_paper_recipe_outperforms_its_initialization():
    learned = learn_small_reference(recipe="paper", layers=10, steps=60)
    initial = rp.make_reference((16, 16), kind="uniform")
    assert learned.schedule is None
    assert (
        measure_test_psnr(learned, method="paper", layers=10)
        > measure_test_psnr(initial, method="paper", layers=10) + 2
    )


def test_training_is_reproducible():
    np.testing.assert_array_equal(learn_small_reference(steps=5).image, learn_small_reference(steps=5).image)


def test_diverged_training_returns_the_untrained_reference(monkeypatch):
    monkeypatch.setattr(learning, "SCHEDULE_LEARNING_RATE", 50)
    np.testing.assert_array_equal(learn_small_reference(steps=4).image, rp.make_reference((16, 16)).image)


def test_levels_span_the_value_range():
    assert set(np.unique(learn_small_reference(value_range=(0.25, 0.75), levels=3).image)) <= {0.25, 0.5, 0.75}


def test_binary_mask_consists_of_feature_sized_cells():
    image = learn_small_reference(levels=2, feature=2, steps=10).image
    assert set(np.unique(image)) == {0, 1}
    np.testing.assert_array_equal(image, np.kron(image[::2, ::2], np.ones((2, 2))))


def test_multichannel_images_require_a_channel():
    stack = rp.ImageStack(make_smooth_images(4, 2, 16, 16), Grid(axes="ZCYX"))
    with pytest.raises(rp.InputError, match="2 channels"):
        learn_small_reference(stack)
    np.testing.assert_array_equal(
        learn_small_reference(stack, channel=1, steps=3).image, learn_small_reference(stack.data[:, 1], steps=3).image
    )


def test_sparsity_limits_the_open_fraction():
    assert 0 < np.count_nonzero(learn_small_reference(sparsity=0.1).image) <= 25


@pytest.mark.parametrize(("position", "corner"), [((0, 0), (0, 0)), ((0.5, 0.5), (5, 5)), ((1, 0), (10, 0))])
def test_block_confines_the_reference(position, corner):
    image = learn_small_reference(block=6, block_position=position, steps=5).image
    assert image[corner[0] : corner[0] + 6, corner[1] : corner[1] + 6].sum() == pytest.approx(image.sum())
    assert image.any()


def test_support_confines_the_reference():
    support = np.tri(16, dtype=int)
    image = learn_small_reference(support=support, steps=5).image
    assert image.any()
    assert not image[support == 0].any()


def test_phase_reference_has_unit_magnitude_after_noisy_training():
    np.testing.assert_allclose(abs(learn_small_reference(modulation="phase", photons=100, steps=5).image), 1, atol=1e-6)


@pytest.mark.parametrize(
    "images",
    [make_smooth_images(70, 50), [make_smooth_images(20, 30), make_smooth_images(3, 18, 18)]],
    ids=["one", "several"],
)
def test_crop_sets_the_reference_shape(images):
    assert learn_small_reference(images, crop=16, steps=3).image.shape == (16, 16)


def test_sample_reference_outperforms_the_default():
    images = make_smooth_images(4, 64, 64)
    sample_psnr_db, default_psnr_db = (
        compute_psnr(rp.reconstruct(rp.simulate(images, reference), layers=10).image, images).mean()
        for reference in (rp.load_reference(rp.sample_path("reference-64.ome.tif")), rp.make_reference((64, 64)))
    )
    assert sample_psnr_db > default_psnr_db + 3


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"crop": 32}, "`crop` must fit in an image of 16 × 16 px; got 32"),
        ({"block": 17}, "`block` must fit in 16 × 16 px; got 17"),
        ({"support": np.zeros((16, 16))}, "`support` must be nonzero"),
        ({"value_range": (1, 0)}, "from low to high"),
        ({"images": [make_smooth_images(16, 16), make_smooth_images(9, 9)]}, "equal sizes"),
    ],
)
def test_invalid_input_raises_input_error(settings, message):
    with pytest.raises(rp.InputError, match=message):
        learn_small_reference(**settings)


def test_adjacent_reference_is_learned_beside_the_target():
    learned = learn_small_reference(placement="adjacent", steps=40, levels=2, feature=2)
    assert (learned.image.shape, learned.window) == ((16, 32), (0, 0, 16, 16))
    assert not learned.image[:, :16].any()
    assert set(np.unique(learned.image)) == {0, 1}
    default = rp.make_reference((16, 16), placement="adjacent", feature=2)
    assert measure_test_psnr(learned, layers=4) > measure_test_psnr(default, layers=4) + 1


@pytest.mark.parametrize(("psnrs_db", "expected_step"), [((30, 45, 40), 2), ((30, 45, 29), 1), ((30, 20, 29), 0)])
def test_last_checkpoint_is_kept_unless_it_is_worse_than_the_untrained(monkeypatch, psnrs_db, expected_step):
    trainer = learning.ReferenceTrainer(TRAINING_IMAGES, LearningSettings(layers=2, steps=2))
    monkeypatch.setattr(learning, "_compute_mean_psnr", lambda errors: psnrs_db[len(trainer.curves["step"])])
    assert trainer.run().provenance["learned"]["kept_step"] == expected_step
    assert trainer.format_summary().startswith(f"{psnrs_db[expected_step]:.1f} dB")


def test_gradient_compression_takes_the_square_root_of_spectral_peaks():
    y, x = np.mgrid[:64, :64]
    gradient = 100 * np.cos(2 * np.pi * 8 * x / 64) + np.cos(2 * np.pi * 20 * (x + y) / 64)
    spectrum = abs(np.fft.fft2(learning._compress_spectrum(torch.from_numpy(gradient), 0.5)))
    assert spectrum[0, 8] / spectrum[20, 20] == pytest.approx(10, rel=0.3)


@pytest.mark.parametrize("batch_size", [1, 16])
def test_latent_values_leave_the_feasible_range_only_with_small_batches(monkeypatch, batch_size):
    monkeypatch.setattr(learning, "MAX_BATCH_SIZE", batch_size)
    trainer = learning.ReferenceTrainer(TRAINING_IMAGES, LearningSettings(layers=2, steps=10))
    image = trainer.run().image
    assert (image.min(), image.max()) == (0, 1)
    assert (trainer.model.pattern.min() < 0) == (trainer.model.pattern.max() > 1) == (batch_size == 1)
