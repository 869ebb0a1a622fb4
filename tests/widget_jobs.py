"""Every long job of the widgets, on small inputs.

Each function prepares a window, and returns the widget and the action that starts the job. This module must not import
torch, so that a new process has the import order that users have.
"""

from functools import partial

import numpy as np
from synthetic_data import compute_diffraction_pattern, make_asymmetric_particle, make_posed_tiles, make_smooth_images

from napari_refpr.widgets.reconstruct.extra_views import ExtraView


def open_widget_with_image(window, name, image):
    window.viewer.add_image(image, name="input")
    return window.open_widget(name)


def bind_button(window, widget, text):
    return widget, partial(window.click_button, widget, text, wait=False)


def prepare_reference(window, button, **learning):
    widget = open_widget_with_image(window, "Reference", make_smooth_images(4, 16, 16))
    widget.learning_form.set_values({"steps": 20, "layers": 2} | learning)
    return bind_button(window, widget, button)


def prepare_simulation(window, button, bench="ideal"):
    widget = open_widget_with_image(window, "Simulate", make_smooth_images(24, 24))
    widget.instrument.simulation_form.set_values({"photons": 1e3, "seed": 0})
    widget.instrument.bench_preset.value = bench
    widget.dose_form.set_values({"doses": (100,), "draws": 1})
    return bind_button(window, widget, button)


def prepare_tolerances(window):
    widget, start = prepare_simulation(window, "Tolerances")
    from napari_refpr.planning import tolerances

    window.patch(tolerances, "IMPERFECTIONS", {"brightness": tolerances.IMPERFECTIONS["brightness"]})
    return widget, start


def prepare_reconstruction(window):
    prepare_simulation(window, "Simulate")[1]()
    window.wait_for_jobs()
    return bind_button(window, window.open_widget("Reconstruct"), "Reconstruct")


def prepare_hologram(window, sample):
    (layer,) = window.viewer.open_sample("napari-refpr", sample)
    layer.data = layer.data[:128, :128]
    widget = window.open_widget("Reconstruct")
    widget.hologram.form.set_value("wavelength_nm", 532)
    return bind_button(window, widget, "Reconstruct")


def prepare_raw_frames(window):
    rng = np.random.default_rng(0)
    reference = np.float32(rng.random((32, 32)) < 0.5)
    widget = window.open_widget("Reconstruct")
    widget.raw_frames.reference_selector.select_layer(window.viewer.add_image(reference))
    blank = rng.poisson(1e4 * compute_diffraction_pattern(reference), (4, 64, 64))
    widget.raw_frames.frame_selectors["blank"].select_layer(window.viewer.add_image(blank))
    window.viewer.add_image(
        rng.poisson(1e4 * compute_diffraction_pattern(0.2 + 0.6 * make_smooth_images(32, 32) + reference)), name="input"
    )
    return bind_button(window, widget, "Reconstruct")


def prepare_picking(window):
    widget = open_widget_with_image(
        window, "Average", np.hstack(make_posed_tiles(make_asymmetric_particle(), np.arange(6.0)))
    )
    widget.picking_form.set_value("diameter", 26)
    return bind_button(window, widget, "Pick")


def prepare_averaging(window):
    return bind_button(
        window,
        open_widget_with_image(window, "Average", make_posed_tiles(make_asymmetric_particle(), np.arange(12.0))),
        "Average",
    )


def run_prerequisite(window, prepare):
    widget, start = prepare(window)
    start()
    window.wait_for_jobs()
    return widget


def prepare_button_after(window, prepare, button):
    return bind_button(window, run_prerequisite(window, prepare), button)


def prepare_uncertainty(window):
    widget = run_prerequisite(window, prepare_reconstruction)
    return widget, partial(setattr, widget.extra_view, "value", ExtraView.UNCERTAINTY)


def prepare_export(window):
    window.set_dialog_path("export.ome.tif")
    return prepare_button_after(window, prepare_reconstruction, "Export/Image with every iteration…")


JOBS = {
    "learn": partial(prepare_reference, button="Learn"),
    "learn-paper": partial(prepare_reference, button="Learn", recipe="paper"),
    "compare": partial(prepare_reference, button="Compare"),
    "simulate": partial(prepare_simulation, button="Simulate"),
    "simulate-bench": partial(prepare_simulation, button="Simulate", bench="typical"),
    "sweep-doses": partial(prepare_simulation, button="Sweep doses"),
    "tolerances": prepare_tolerances,
    "reconstruct": prepare_reconstruction,
    "extend": partial(prepare_button_after, prepare=prepare_reconstruction, button="+20"),
    "uncertainty": prepare_uncertainty,
    "export": prepare_export,
    "off-axis": partial(prepare_hologram, sample="off-axis"),
    "in-line": partial(prepare_hologram, sample="in-line"),
    "dry-mass": partial(prepare_button_after, prepare=partial(prepare_hologram, sample="off-axis"), button="Dry mass"),
    "raw-frames": prepare_raw_frames,
    "pick": prepare_picking,
    "average": prepare_averaging,
    "synchronize": partial(prepare_button_after, prepare=prepare_averaging, button="Show/Synchronization"),
    "align": partial(prepare_button_after, prepare=prepare_averaging, button="Show/Aligned tiles, best first"),
}
