"""The gradient, the residual, the comparison of two runs and the metrics of each plane, in the Reconstruct widget."""

import csv
import re
from itertools import combinations
from pathlib import Path

import numpy as np
import pytest
from synthetic_data import compute_diffraction_pattern, compute_psnr, make_smooth_images

import napari_refpr as rp
from napari_refpr.io.plots import render_plot
from napari_refpr.reporting.plots import Curve, Panel, Plot
from napari_refpr.solver import history
from napari_refpr.solver.eager import EagerSolver
from napari_refpr.widgets.common.layers.panels import get_visible_panels
from napari_refpr.widgets.reconstruct.extra_views import ExtraView
from napari_refpr.widgets.reconstruct.plane_table import SECTION_TITLE


def compute_residual_and_gradient(field, truth_field, reference):
    """Return the amplitude residual, and the gradient of half its squared norm in the complex transmission."""
    height, width = field.shape
    measured = compute_diffraction_pattern(truth_field + reference) ** 0.5
    residual = measured - compute_diffraction_pattern(field + reference) ** 0.5
    wave = np.fft.fft2((field + reference).astype(complex), measured.shape, norm="ortho")
    return residual, -np.fft.ifft2(np.fft.ifftshift(residual) * wave / abs(wave), norm="ortho")[:height, :width]


def read_status_psnrs(widget):
    return [float(value) for value in re.findall(r"PSNR (-?[\d.]+) dB", widget.status.value)]


def assert_panels_are_disjoint(viewer):
    boxes = [layers[0].extent.world[:, -2:] for layers in get_visible_panels(viewer).values()]
    for (first_min, first_max), (second_min, second_max) in combinations(boxes, 2):
        assert not ((first_min < second_max).all() and (second_min < first_max).all())


def test_gradient_and_residual_are_computed_on_demand_and_match_numpy(window, monkeypatch):
    calls = []
    compute_diagnostics = EagerSolver.compute_diagnostics
    monkeypatch.setattr(
        EagerSolver, "compute_diagnostics", lambda *arguments: calls.append(1) or compute_diagnostics(*arguments)
    )
    window.viewer.add_image(target := make_smooth_images(32, 36))
    _, reconstruct = window.simulate_and_reconstruct()
    window.viewer.dims.set_point(0, 1)
    assert "Iteration 1 (coarse 16 px)" in reconstruct.status.value
    assert not calls

    reconstruct.extra_view.value = ExtraView.ERROR_GRADIENT_RESIDUAL
    reference = rp.make_reference(target.shape).image
    window.wait_until(lambda: reconstruct.plot_view.plot)
    for iteration in (1, 3):
        image = window.find_layer("result").data[iteration]
        residual, gradient = compute_residual_and_gradient(image, target, reference)
        for name, expected in {"error": image - target, "gradient": gradient.real, "Fourier": residual}.items():
            np.testing.assert_allclose(window.find_layer(name).data[iteration], expected, atol=1e-4)
        expected_norm = np.linalg.norm(residual) / np.linalg.norm(target + reference)
        assert reconstruct.plot_view.plot.panels[0].curves[0].y[iteration] == pytest.approx(expected_norm, rel=1e-3)
    residual_layer = window.find_layer("Fourier")
    assert residual_layer.contrast_limits[0] == -residual_layer.contrast_limits[1]
    np.testing.assert_allclose(residual_layer.scale[-2:], window.find_layer("frames").scale)
    assert len(get_visible_panels(window.viewer)) == 7
    assert_panels_are_disjoint(window.viewer)


def test_complex_gradient_is_shown_as_its_magnitude(window):
    window.viewer.add_image(target := make_smooth_images(24, 30))
    _, reconstruct = window.simulate_and_reconstruct(specimen="phase", max_phase=1)
    reconstruct.extra_view.value = ExtraView.GRADIENT
    field = np.exp(1j * window.find_layer("phase").data[0])
    _, gradient = compute_residual_and_gradient(field, np.exp(1j * target), rp.make_reference(target.shape).image)
    np.testing.assert_allclose(window.find_layer("gradient").data[0], abs(gradient), atol=1e-3)


def test_kept_run_shares_the_slider_and_the_plot_but_is_not_exported(window):
    window.viewer.add_image(target := make_smooth_images(24, 30))
    _, reconstruct = window.simulate_and_reconstruct(photons=1e4, seed=0)
    kept_images = np.asarray(window.find_layer("result").data)
    window.click_button(reconstruct, "Keep for comparison")
    reconstruct.solver_form.set_values({"method": "hio", "layers": 4})
    window.click_button(reconstruct, "Reconstruct")
    variables = window.run_copied_script(reconstruct)
    expected = rp.reconstruct(variables["measurement"], method="hio", layers=4, keep_layers=True).stack
    np.testing.assert_allclose(variables["result"].image, expected[-1], atol=1e-5)
    np.testing.assert_allclose(rp.load(window.export_file(reconstruct, "Image", "a.ome.tif")).image, expected[-1])

    np.testing.assert_array_equal(window.find_layer("kept result").data, kept_images)
    held_iterations = np.arange(len(kept_images)).clip(max=4)
    np.testing.assert_allclose(window.find_layer("result").data, expected[held_iterations], atol=1e-5)
    window.viewer.dims.set_point(0, 7)
    assert read_status_psnrs(reconstruct) == pytest.approx(
        compute_psnr(np.stack([expected[4], kept_images[7]]), target), abs=0.06
    )
    labels = ["current: 4 iterations, hio", "kept: default"]
    captions = [caption.viewer_text for caption in get_visible_panels(window.viewer)]
    assert captions[1:3] == ["4 iterations, hio\nResult (current)", "default\nResult (kept)"]
    window.wait_until(lambda: reconstruct.plot_view.plot)
    for panel in reconstruct.plot_view.plot.panels:
        assert {curve.label: len(curve.x) for curve in panel.curves} == {labels[0]: 5, labels[1]: len(kept_images)}
    reconstruct.extra_view.value = ExtraView.ERROR
    np.testing.assert_allclose(window.find_layer("kept error").data[7], kept_images[7] - target, atol=1e-5)
    assert window.find_layer("kept error").contrast_limits == window.find_layer("error").contrast_limits
    assert_panels_are_disjoint(window.viewer)

    window.click_button(reconstruct, "End comparison")
    assert not any(layer.name.startswith("kept") for layer in window.layers)
    assert window.viewer.dims.nsteps[0] == 5
    assert [caption.figure_text for caption in get_visible_panels(window.viewer)][:3] == ["Truth", "Result", "Error"]


@pytest.mark.parametrize("budget_bytes", [10**9, 60_000], ids=["whole", "a plane at a time"])
def test_status_and_table_follow_the_sliders(window, monkeypatch, budget_bytes):
    monkeypatch.setattr(history, "MAX_BUDGET_BYTES", budget_bytes)
    stack = make_smooth_images(3, 24, 30) * np.reshape([1, 0.2, 0.6], (3, 1, 1))
    window.viewer.add_image(stack, scale=(2.5, 1, 1), translate=(10, 0, 0))
    _, reconstruct = window.simulate_and_reconstruct(photons=1e3, seed=0)
    window.expand_section(reconstruct, SECTION_TITLE)
    window.viewer.dims.set_point(1, 15)
    window.wait_for_jobs()
    psnrs = compute_psnr(np.asarray(window.find_layer("result").data), stack)
    assert read_status_psnrs(reconstruct) == pytest.approx([psnrs[-1, 2]], abs=0.06)
    window.viewer.dims.set_point(0, 0)
    assert read_status_psnrs(reconstruct) == pytest.approx([psnrs[0, 2]], abs=0.06)
    assert "Plane 2, iteration 0 (initial estimate)" in reconstruct.status.value

    path = Path(window.export_file(reconstruct, "Metrics of each plane", "planes.csv"))
    rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
    planes = [int(row["Plane"]) for row in rows]
    assert planes == ([0, 1, 2] if budget_bytes > 10**6 else [2])
    assert [float(row["PSNR (dB)"]) for row in rows] == pytest.approx(psnrs[-1, planes], abs=0.06)
    residuals = np.asarray(reconstruct.result.residuals)[-1, planes]
    assert [float(row["Residual"]) for row in rows] == pytest.approx(residuals, rel=0.01)
    assert max(int(row["Iterations"]) for row in rows) == len(psnrs) - 1
    assert {row["Status"] for row in rows} == {"converged"}
    reconstruct.plane_table.table.control.native.selectRow(0)
    assert window.viewer.dims.point[1] == 10 + 2.5 * planes[0]


def test_every_marker_has_a_label_that_overlaps_no_other():
    markers = [(1, "coarse 16 px"), (2, "coarse 32 px"), (3, "coarse 64 px"), (4, "search"), (20, "refinement")]
    markers += [(40 * number, f"attempt {number}") for number in range(2, 11)]
    plot = Plot("Iteration", [Panel("Residual", [Curve("residual", [0, 401], [1, 0])])], markers=markers)
    figure = render_plot(plot, (330, 120), scale=2)
    boxes = {text.get_text(): text.get_window_extent() for text in figure.axes[0].texts if text.get_text()}
    assert set(boxes) == {label for _, label in markers}
    assert not any(first.overlaps(second) for first, second in combinations(boxes.values(), 2))
    assert all(figure.bbox.contains(*corner) for box in boxes.values() for corner in box.corners())
