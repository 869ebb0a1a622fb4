"""Plot the correlation against λ and k_max, as Gao and Zhao do: python benchmarks/synchronization.py OUTPUT_IMAGE"""

import sys

import numpy as np
from common import print_table
from matplotlib.figure import Figure

import napari_refpr as rp

ANGLE_COUNT = 100
TRIAL_COUNT = 8
SIGNAL_STRENGTHS = (0.6, 0.7, 0.8, 0.9, 1.0, 1.2, 1.5)
"""λ: an offset is correct with probability λ / √n, and otherwise uniformly random."""
K_MAX_VALUES = (1, 4, 16, 64, 256)


def run_trial(signal_strength, k_max, refine, seed):
    """Return the correlation of the estimated angles with the true ones."""
    rng = np.random.default_rng(seed)
    angles = rng.uniform(0, 2 * np.pi, ANGLE_COUNT)
    is_inlier = rng.random((ANGLE_COUNT, ANGLE_COUNT)) < signal_strength / ANGLE_COUNT**0.5
    outliers = rng.uniform(0, 2 * np.pi, is_inlier.shape)
    upper_offsets = np.triu(np.where(is_inlier, angles[:, None] - angles, outliers), 1)
    estimated_angles = rp.synchronize(upper_offsets - upper_offsets.T, k_max=k_max, refine=refine)
    return abs(np.exp(1j * (estimated_angles - angles)).mean())


def measure_mean_correlation(signal_strength, k_max, refine):
    return np.mean([run_trial(signal_strength, k_max, refine, seed) for seed in range(TRIAL_COUNT)])


def main():
    if not sys.argv[1:]:
        sys.exit(__doc__)
    figure = Figure((8, 3), layout="constrained")
    header = ["k_max", *(f"λ = {strength}" for strength in SIGNAL_STRENGTHS)]
    for axes, refine in zip(figure.subplots(1, 2, sharey=True), (False, True), strict=True):
        title = "With refinement" if refine else "The initialization alone"
        correlations = [
            [measure_mean_correlation(strength, k_max, refine) for strength in SIGNAL_STRENGTHS]
            for k_max in K_MAX_VALUES
        ]
        print_table(title, header, ([k_max, *row] for k_max, row in zip(K_MAX_VALUES, correlations, strict=True)))
        heatmap = axes.imshow(correlations, vmin=0, vmax=1, origin="lower", aspect="auto")
        axes.set(title=title, xlabel="λ", ylabel="" if refine else "k_max")
        axes.set_xticks(range(len(SIGNAL_STRENGTHS)), SIGNAL_STRENGTHS)
        axes.set_yticks(range(len(K_MAX_VALUES)), K_MAX_VALUES)
    figure.colorbar(heatmap, ax=figure.axes, label="Correlation with the truth")
    figure.savefig(sys.argv[1])


if __name__ == "__main__":
    main()
