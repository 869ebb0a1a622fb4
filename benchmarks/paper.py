"""Reproduce the results of Hyder, Cai and Asif: python benchmarks/paper.py SETS [MICROGRAPHS]

SETS is a directory with mnist.npz, emnist.npz, fmnist.npz, svhn.npz and cifar10.npz, each with the 8-bit greyscale
arrays "train" (512 images) and "test". It may also contain the authors' references, such as u_mnist.npy.
MICROGRAPHS is a directory of images of at least 512 px.
"""

import sys
from functools import cache
from pathlib import Path

import numpy as np
from common import compute_psnr, describe_machine, load_central_crops, print_table, resize_images
from scipy import ndimage

import napari_refpr as rp

DATASETS = ("mnist", "emnist", "fmnist", "svhn", "cifar10")
TABLE_1 = {
    32: (66.54, 58.72, 57.81, 57.51, 41.60),
    128: (76.25, 64.16, 55.86, 59.50, 44.34),
    512: (79.14, 62.34, 52.01, 59.78, 48.90),
}
TABLE_2 = (
    (66.54, 55.12, 40.87, 41.87, 31.72),
    (72.84, 58.72, 52.18, 55.42, 48.16),
    (40.87, 55.67, 57.81, 50.70, 42.85),
    (41.87, 46.76, 49.60, 57.51, 51.54),
    (31.72, 38.93, 36.40, 40.36, 41.60),
)
TABLE_3 = {
    ("HIO", "none", "hio"): (9.04, 8.42, 9.65, 19.87, 14.70),
    ("Amplitude flow", "none", "amplitude-flow"): (9.99, 9.79, 11.90, 20.25, 15.04),
    ("Flat reference", "flat", "paper"): (18.21, 17.24, 16.56, 20.89, 15.81),
    ("Random reference", "uniform", "paper"): (36.87, 28.41, 27.27, 36.45, 25.57),
}
RECIPES = ("paper", "default")
NOISE_MODELS = (
    ("gaussian", 0.001),
    ("gaussian", 0.01),
    ("gaussian", 0.1),
    ("signal-dependent", 1e-4),
    ("signal-dependent", 1e-2),
)
DEFAULT_TRAINING_COUNT = 32


@cache
def load_images(dataset, split="test"):
    return resize_images(np.load(Path(sys.argv[1]) / f"{dataset}.npz")[split] / 255, (32, 32))


@cache
def learn_cached_reference(dataset, recipe, training_count, **settings):
    return rp.learn_reference(load_images(dataset, "train")[:training_count], recipe=recipe, **settings)


def measure_psnr(targets, reference, method, iteration_count=None, **noise_settings):
    """Return the mean PSNR, by default after 10 iterations of the default method or 50 of any other."""
    measurement = rp.simulate(targets, reference, seed=0, **noise_settings)
    iteration_count = iteration_count or (10 if method == "default" else 50)
    return compute_psnr(rp.reconstruct(measurement, method=method, layers=iteration_count).image, targets).mean()


def evaluate_recipes(
    training_dataset,
    targets=None,
    *,
    training_count=DEFAULT_TRAINING_COUNT,
    iteration_count=None,
    noise_settings=None,
    **learning_settings,
):
    """Return the PSNR of each recipe, by default on the test split of ``training_dataset``."""
    if targets is None:
        targets = load_images(training_dataset)
    psnrs_db = []
    for recipe in RECIPES:
        reference = learn_cached_reference(training_dataset, recipe, training_count, **learning_settings)
        psnrs_db.append(measure_psnr(targets, reference, recipe, iteration_count, **(noise_settings or {})))
    return psnrs_db


def format_cell(*psnrs_db):
    return " / ".join(f"{psnr_db:.1f}" for psnr_db in psnrs_db)


def benchmark_training_size():
    for training_count, published_row in TABLE_1.items():
        cells = [
            format_cell(published_db, *evaluate_recipes(dataset, training_count=training_count))
            for dataset, published_db in zip(DATASETS, published_row, strict=True)
        ]
        yield training_count, *cells


def benchmark_equal_iterations():
    """Train each recipe with its defaults, and evaluate both after the same number of iterations."""
    for count in (10, 50):
        yield count, *(format_cell(*evaluate_recipes(dataset, iteration_count=count)) for dataset in DATASETS)


def benchmark_published_references():
    for dataset, published_db in zip(DATASETS, TABLE_1[32], strict=True):
        path = Path(sys.argv[1]) / f"u_{dataset.removesuffix('10')}.npy"
        if path.exists():
            yield dataset, published_db, measure_psnr(load_images(dataset), rp.load_reference(path), "paper")


def benchmark_generalization():
    for training_dataset, published_row in zip(DATASETS, TABLE_2, strict=True):
        cells = [
            format_cell(published_db, *evaluate_recipes(training_dataset, load_images(dataset)))
            for dataset, published_db in zip(DATASETS, published_row, strict=True)
        ]
        yield training_dataset, *cells


def benchmark_untrained_references():
    for (label, kind, method), published_row in TABLE_3.items():
        reference = rp.make_reference((32, 32), kind=kind)
        cells = [
            format_cell(published_db, measure_psnr(load_images(dataset), reference, method))
            for dataset, published_db in zip(DATASETS, published_row, strict=True)
        ]
        yield label, *cells
    reference = rp.make_reference((32, 32))
    cells = [format_cell(measure_psnr(load_images(dataset), reference, "default")) for dataset in DATASETS]
    yield "Our default reference", *cells


def benchmark_noise():
    for model, level in NOISE_MODELS:
        noise_settings = {"amplitude_noise": model, "noise_level": level}
        cells = [
            format_cell(*evaluate_recipes(dataset, load_images(dataset)[:200], noise_settings=noise_settings))
            for dataset in DATASETS
        ]
        yield f"{model} {level:g}", *cells


def benchmark_training_depth(dataset):
    for label, training_depth in (("at that depth", None), ("through 1 iteration", 1), ("through 10 iterations", 10)):
        cells = [
            format_cell(*evaluate_recipes(dataset, iteration_count=count, layers=training_depth or count))
            if training_depth or count < 50
            else "–"
            for count in (1, 5, 10, 50)
        ]
        yield label, *cells


def benchmark_block_position(dataset):
    for label, position in (("corner", (0, 0)), ("half way", (0.25, 0.25)), ("centre", (0.5, 0.5))):
        cells = [
            format_cell(*evaluate_recipes(dataset, block=8, block_position=position, value_range=(0, max_value)))
            for max_value in (1, 4)
        ]
        yield label, *cells


def benchmark_transformed_images():
    transforms = {
        "shifted by 4 px": lambda images: np.roll(images, 4, (1, 2)),
        "flipped": lambda images: images[:, ::-1],
        "rotated by 90°": lambda images: np.rot90(images, axes=(1, 2)),
        "rotated by 45°": lambda images: ndimage.rotate(images, 45, (1, 2), reshape=False, order=1),
    }
    for label, transform in transforms.items():
        cells = [format_cell(*evaluate_recipes(dataset, transform(load_images(dataset)))) for dataset in DATASETS]
        yield label, *cells


def benchmark_large_images(directory):
    shape = (512, 512)
    random_references = [rp.make_reference(shape, kind="uniform", seed=seed) for seed in range(5)]
    resized_reference = rp.resize_reference(learn_cached_reference("cifar10", "paper", DEFAULT_TRAINING_COUNT), shape)
    for target in load_central_crops(directory, shape[0]):
        yield (
            max(measure_psnr(target, reference, "paper") for reference in random_references),
            measure_psnr(target, resized_reference, "paper"),
            measure_psnr(target, rp.make_reference(shape), "default", 50),
        )


def main():
    if not sys.argv[1:]:
        sys.exit(__doc__)
    print(describe_machine())
    recipes = "the paper's recipe / ours"
    print_table(
        "The authors' references, with their solver", ["Set", "Published", "Here"], benchmark_published_references()
    )
    print_table(f"Table 1: published / {recipes}", ["Training images", *DATASETS], benchmark_training_size())
    print_table(f"Equal iteration counts: {recipes}", ["Iterations", *DATASETS], benchmark_equal_iterations())
    print_table(f"Table 2: published / {recipes}", ["Trained on", *DATASETS], benchmark_generalization())
    print_table("Table 3: published / here", ["Method", *DATASETS], benchmark_untrained_references())
    print_table(f"Figure 4: {recipes}", ["Test images", *DATASETS], benchmark_transformed_images())
    print_table(f"Figure 5: {recipes}", ["Noise", *DATASETS], benchmark_noise())
    print_table(
        f"Figures 6 and 7, on cifar10: {recipes}",
        ["Trained", "1 iteration", "5", "10", "50"],
        benchmark_training_depth("cifar10"),
    )
    print_table(
        f"Figure 8, on mnist: {recipes}",
        ["8 px block", "Values to 1", "Values to 4"],
        benchmark_block_position("mnist"),
    )
    if sys.argv[2:]:
        print_table(
            "Figure 3, at 50 iterations",
            ["Best of 5 random references", "Learned and resized", "Our default"],
            benchmark_large_images(sys.argv[2]),
        )


if __name__ == "__main__":
    main()
