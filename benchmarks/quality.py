"""Measure the PSNR against the dose, by method, reference and camera: python benchmarks/quality.py"""

import numpy as np
from common import compute_psnr, print_table

import napari_refpr as rp
from napari_refpr.numerics.rescaling import normalize_min_max
from napari_refpr.references.textures import make_texture

DOSES = (10, 100, 1e3, 1e4, 1e5)
TARGET = normalize_min_max(rp.sample("cell").data)
DEFAULT_REFERENCE = rp.make_reference(TARGET.shape)
ADJACENT_REFERENCE = rp.make_reference(TARGET.shape, placement="adjacent")


def sweep_doses(reference, detector_preset=None, specimen="amplitude", **solver_settings):
    """Yield the formatted PSNR at each dose, with an asterisk if an automatically stopped run did not converge."""
    for photons in DOSES:
        settings = {"photons": photons, "specimen": specimen, "seed": 0}
        if detector_preset:
            exposures = rp.suggest_exposures(TARGET, reference, detector=detector_preset, **settings)
            settings["detector"] = rp.Detector(preset=detector_preset, exposures=exposures)
        result = rp.reconstruct(rp.simulate(TARGET, reference, **settings), **solver_settings)
        marker = "" if "layers" in solver_settings or result.converged else "*"
        yield f"{compute_psnr(result.image, TARGET):.1f}{marker}"


def generate_rows():
    rng = np.random.default_rng(0)
    learned_reference = rp.learn_reference(np.array([make_texture(TARGET.shape, rng) for _ in range(32)]))
    yield "Default reference", *sweep_doses(DEFAULT_REFERENCE)
    yield "Default, adjacent", *sweep_doses(ADJACENT_REFERENCE)
    yield "Learned on synthetic textures", *sweep_doses(learned_reference)
    yield "Default, without the prior", *sweep_doses(DEFAULT_REFERENCE, prior=False)
    yield "Default, adjacent, without the prior", *sweep_doses(ADJACENT_REFERENCE, prior=False)
    yield "Default, the paper's 50 iterations", *sweep_doses(DEFAULT_REFERENCE, method="paper", layers=50)
    yield "Default, 16-bit sCMOS", *sweep_doses(DEFAULT_REFERENCE, "16-bit sCMOS")
    yield "Default, as a phase specimen of 1 rad", *sweep_doses(DEFAULT_REFERENCE, specimen="phase")
    for kind in ("block", "slit", "pinhole"):
        yield f"A {kind} beside the target", *sweep_doses(rp.make_reference(TARGET.shape, kind=kind))
    yield "The unbiased limit", *(f"{10 * np.log10(2 * photons):.1f}" for photons in DOSES)


if __name__ == "__main__":
    header = ["Photons per pixel", *(f"{photons:,.0f}" for photons in DOSES)]
    print_table("PSNR (dB) of the cell sample; * not converged", header, generate_rows())
