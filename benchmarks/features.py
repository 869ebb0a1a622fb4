"""Time one feature at one size: python features.py function|widget NAME SIZE ...

"function" times the Python function and the command. speed.py runs each case in a new process.
"""

import contextlib
import io
import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import tifffile
from common import make_particle_tiles, make_texture_stack, measure_duration

import napari_refpr as rp
from napari_refpr.cli import main
from napari_refpr.schema.simulation import SimulationSettings


@dataclass
class Feature:
    function: object
    command: str = ""
    widget: str = ""
    button: str = ""
    """By default the widget's name."""
    fill_fields: object = None
    """Sets the widget's fields."""
    output_path: str = "out.ome.tif"


def prepare_feature(name, shape):
    """Write the input to in.ome.tif, and return the Feature."""
    if name == "synchronize":
        offsets = np.random.default_rng(0).uniform(0, 7, shape)
        return Feature(lambda: rp.synchronize(offsets))
    if name == "average":
        distinct_tiles = make_particle_tiles(min(shape[0], 500), 1, 3, 0, shape[-1])[0]
        tiles = np.resize(distinct_tiles, shape) + 2 * np.random.default_rng(0).standard_normal(shape, np.float32)
        tifffile.imwrite("in.ome.tif", tiles)
        return Feature(lambda: rp.average_tiles(tiles), "average", "Average")
    if name == "pick":
        tiles = make_particle_tiles(shape[-1] ** 2 // 64**2, 1, 3, 0)[0].reshape(shape[-1] // 64, -1, 64, 64)
        tifffile.imwrite("in.ome.tif", field := np.hstack(np.hstack(tiles)))
        return Feature(
            lambda: rp.pick_particles(field, 44),
            "",
            "Average",
            "Pick",
            lambda widget: widget.picking_form.set_value("diameter", 44),
        )
    if name in ("off-axis", "in-line"):
        specimen = np.exp(
            (0.5j - 0.5) * (make_texture_stack(shape) > 0.8) * (np.random.default_rng(0).random(shape) > 0.7)
        )
        microscope = {"kind": name, "distance_mm": 0 if name == "off-axis" else 0.5}
        tifffile.imwrite(
            "in.ome.tif",
            frames := rp.simulate(specimen, photons=2e3, hologram=microscope, pixel_size_um=1, seed=0).counts,
            photometric="minisblack",
        )
        parameters = {"kind": name, "wavelength_nm": 532, "pitch_um": 1, "distance_mm": microscope["distance_mm"]}
        command = "reconstruct" + "".join(f" --{key.replace('_', '-')} {value}" for key, value in parameters.items())
        return Feature(
            lambda: rp.reconstruct(rp.from_hologram(frames, **parameters)).phase,
            command,
            "Reconstruct",
            "",
            lambda widget: widget.hologram.form.set_values(parameters),
        )
    targets = make_texture_stack(shape)
    reference = rp.make_reference(shape)
    tifffile.imwrite("in.ome.tif", targets, photometric="minisblack")
    match name.split():
        case ["read"]:
            return Feature(lambda: rp.read_images("in.ome.tif"))
        case ["save"]:
            measurement = rp.simulate(targets, reference)
            return Feature(lambda: rp.save(measurement, "out.ome.tif", overwrite=True))
        case ["simulate"]:
            return Feature(
                lambda: rp.simulate(targets, rp.make_reference(shape), photons=1e3),
                "simulate --photons 1e3",
                "Simulate",
                fill_fields=lambda widget: widget.instrument.simulation_form.set_value("photons", 1e3),
            )
        case ["learn"]:
            return Feature(lambda: rp.learn_reference(targets), "learn", "Reference", "Learn")
        case ["calibrate"]:
            settings = {"photons": 1e4, "seed": 0, "bench": "typical"}
            return Feature(
                lambda: rp.simulate(targets, reference, **settings),
                "simulate --photons 1e4 --seed 0 --bench typical",
                "Simulate",
                fill_fields=lambda widget: widget.instrument.set_settings(SimulationSettings(**settings)),
            )
        case ["tolerances"]:
            return Feature(
                lambda: rp.tolerances(targets, seed=0),
                "tolerances --seed 0",
                "Simulate",
                "Tolerances",
                output_path="out.csv",
            )
        case ["reconstruct", mode]:
            settings = {"noisy": {"photons": 1e3}, "phase": {"specimen": "phase"}}.get(mode, {})
            solver = {"method": "paper", "layers": 50} if mode == "paper" else {}
            measurement = rp.simulate(targets, reference, seed=0, **settings)
            rp.save(measurement, "in.ome.tif", overwrite=True)
            options = "".join(f" --{key} {value}" for key, value in solver.items())
            return Feature(
                lambda: rp.reconstruct(measurement, **solver),
                "reconstruct" + options,
                "Reconstruct",
                "",
                lambda widget: widget.solver_form.set_values(solver),
            )


def time_command(feature):
    """Return the command's duration in seconds, less the time to read its input and write its output."""
    with contextlib.redirect_stdout(io.StringIO()):
        duration_s = measure_duration(
            lambda: main([*feature.command.split(), "in.ome.tif", "-o", feature.output_path, "--overwrite"])
        )[0]
    if feature.output_path.endswith(".csv"):
        return duration_s
    result = rp.load("out.ome.tif")
    return (
        duration_s
        - measure_duration(lambda: (rp.read_images("in.ome.tif"), rp.save(result, "out.ome.tif", overwrite=True)))[0]
    )


def time_widget(feature, viewer):
    """Return the seconds from the click to the result, and the longest stall of the event loop."""
    from qtpy.QtCore import QEventLoop, QTimer
    from qtpy.QtWidgets import QPushButton

    def wait_for_job():
        """Run the event loop until the widget is idle, and return the longest interval between timer ticks."""
        loop = QEventLoop()
        tick_times = [time.perf_counter()]

        def on_tick():
            tick_times.append(time.perf_counter())
            if not widget.runner.is_busy:
                loop.quit()

        timer = QTimer(interval=10, timeout=on_tick)
        timer.start()
        loop.exec()
        return np.diff(tick_times).max()

    def run_job():
        button.click()
        return wait_for_job()

    viewer.layers.clear()
    _, widget = viewer.window.add_plugin_dock_widget("napari-refpr", feature.widget)
    selector_name = {"Reconstruct": "frames_selector", "Average": "image_selector"}.get(feature.widget)
    selector = getattr(widget, selector_name) if selector_name else widget.target.image_selector
    widget.open_file(Path("in.ome.tif"), selector)
    wait_for_job()
    if feature.widget == "Simulate":
        widget.target.current_plane_only.value = False
    if feature.fill_fields:
        feature.fill_fields(widget)
    button_text = feature.button or feature.widget
    button = next(child for child in widget.findChildren(QPushButton) if child.text() == button_text)
    redraw_loop = QEventLoop()
    QTimer.singleShot(1000, redraw_loop.quit)  # until the opened image has been drawn
    redraw_loop.exec()
    duration_s, stall_s = measure_duration(run_job)
    is_single_plane = feature.widget == "Reconstruct" and widget.live_run.single_plane is not None
    return None if is_single_plane else duration_s, stall_s


def get_peak_memory_gb():
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset / 1e9
    if sys.platform == "linux":  # getrusage would include the parent's peak
        return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e9
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9


def run_in_new_thread(function):
    """A thread that has run torch keeps its OpenMP pool until it ends, which would slow the widget's thread."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def measure_feature(name, shape):
    hologram_shapes = dict.fromkeys(("off-axis", "in-line"), (1, 64, 64))
    warm_up_shape = {"synchronize": (8, 8), "pick": (128, 128), **hologram_shapes}.get(name, (6, 16, 16))
    warm_up_name = "reconstruct noisy" if name in ("learn", "calibrate", "tolerances") else name
    if "widget" in sys.argv:
        import napari

        viewer = napari.Viewer()
        run_in_new_thread(lambda: rp.learn_reference(make_texture_stack((6, 16, 16)), steps=1))
        if (feature := run_in_new_thread(lambda: prepare_feature(warm_up_name, warm_up_shape))).widget:
            time_widget(feature, viewer)
            return time_widget(run_in_new_thread(lambda: prepare_feature(name, shape)), viewer)
        return None, None
    rp.learn_reference(make_texture_stack((6, 16, 16)), steps=1)  # imports and tables are start-up, and not timed
    prepare_feature(warm_up_name, warm_up_shape).function()
    feature = prepare_feature(name, shape)
    if sys.platform == "linux":  # reset the peak, which includes making the input
        Path("/proc/self/clear_refs").write_text("5")
    return (
        measure_duration(feature.function)[0],
        get_peak_memory_gb(),
        time_command(feature) if feature.command else None,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
        print(json.dumps(measure_feature(sys.argv[2], tuple(map(int, sys.argv[3:])))))
