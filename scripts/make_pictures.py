"""Take the screenshots in docs/images, in a real window: python scripts/make_pictures.py"""

import sys
import time
from pathlib import Path

import napari
from PIL import Image

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))
from window import Window  # noqa: E402

REDRAW_DELAY_S = 2


def open_sample_window(sample):
    viewer = napari.Viewer()
    viewer.window.resize(1366, 768)
    viewer.open_sample("napari-refpr", sample)
    return Window(viewer, setattr)


def save_screenshot(window, name):
    deadline = time.monotonic() + REDRAW_DELAY_S
    window.wait_until(lambda: time.monotonic() > deadline)
    screenshot = Image.fromarray(window.viewer.screenshot(canvas_only=False, flash=False)).convert("RGB")
    screenshot.save(ROOT / "docs" / "images" / name, optimize=True)


window = open_sample_window("cell")
simulate, _ = window.simulate_and_reconstruct(photons=1000)
save_screenshot(window, "reconstruct.png")
window.open_widget("Simulate")
window.expand_section(simulate, "Dose and tolerance analysis")
window.click_button(simulate, "Tolerances")
save_screenshot(window, "tolerances.png")
window.viewer.close()

window = open_sample_window("off-axis")
reconstruct = window.open_widget("Reconstruct")
reconstruct.hologram.form.set_value("wavelength_nm", 532)
window.click_button(reconstruct, "Reconstruct")
save_screenshot(window, "hologram.png")
window.viewer.close()

window = open_sample_window("time-lapse")
reconstruct = window.open_widget("Reconstruct")
reconstruct.hologram.form.set_value("wavelength_nm", 532)
window.click_button(reconstruct, "Reconstruct")
window.expand_section(reconstruct, "Cells")
window.click_button(reconstruct, "Dry mass")
window.wait_until(lambda: reconstruct.cells.plot_view.plot)
reconstruct.views.show_plane(10)
reconstruct.ensureWidgetVisible(reconstruct.cells.frame_table.control.native, 0, 100)
save_screenshot(window, "time-lapse.png")
window.viewer.close()

window = open_sample_window("mixed-pores")
average = window.open_widget("Average")
average.picking_form.set_value("diameter", 32)
window.click_button(average, "Pick")
window.click_button(average, "Average")
save_screenshot(window, "average.png")
window.viewer.close()
