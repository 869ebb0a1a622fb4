"""A driver for a napari window, which opens the widgets through the manifest and clicks their buttons."""

import time

from qtpy.QtWidgets import QApplication, QPushButton

from napari_refpr.widgets.common.controls.layout import Section
from napari_refpr.widgets.common.export import dialogs
from napari_refpr.widgets.common.jobs import runner

TIMEOUT_S = 240


class Window:
    """``patch`` has the signature of ``setattr``. ``errors`` collects the error notifications."""

    def __init__(self, viewer, patch):
        self.viewer = viewer
        self.layers = viewer.layers
        self.patch = patch
        self.widgets = []
        self.errors = []
        patch(runner, "show_error", self.errors.append)

    def open_widget(self, name):
        dock, widget = self.viewer.window.add_plugin_dock_widget("napari-refpr", name, tabify=True)
        dock.show()
        dock.raise_()
        self.widgets.append(widget)
        return widget

    def find_button(self, widget, text):
        return next(button for button in widget.findChildren(QPushButton) if button.text() == text)

    def click_button(self, widget, text, wait=True):
        """``text`` is a button's label, or "Button/Menu entry"."""
        button_text, _, entry = text.partition("/")
        button = self.find_button(widget, button_text)
        assert button.isEnabled(), button.toolTip()
        if entry:
            next(action for action in button.menu().actions() if action.text() == entry).trigger()
        else:
            button.click()
        if wait:
            self.wait_for_jobs()

    def expand_section(self, widget, title):
        next(section for section in widget.findChildren(Section) if section.text() == title).expand_section()

    def wait_until(self, condition):
        deadline = time.monotonic() + TIMEOUT_S
        while not condition():
            assert time.monotonic() < deadline, f"timed out after {TIMEOUT_S} s"
            QApplication.processEvents()
            time.sleep(0.005)

    def wait_for_jobs(self):
        runners = [widget.runner for widget in self.widgets]
        runners += [child for widget in self.widgets for child in widget.findChildren(runner.JobRunner)]
        self.wait_until(lambda: not any(job_runner.is_busy for job_runner in runners))

    def set_dialog_path(self, path):
        """Make every file dialog return ``path``."""
        self.patch(dialogs, "show_file_dialog", lambda *_: str(path))

    def open_file(self, widget, path):
        self.set_dialog_path(path)
        self.click_button(widget, "Open…")

    def export_file(self, widget, entry, path):
        self.set_dialog_path(path)
        self.click_button(widget, f"Export/{entry}…")
        return path

    def find_layer(self, prefix):
        """Return the last layer whose name starts with ``prefix``."""
        return [layer for layer in self.layers if layer.name.startswith(prefix)][-1]

    def simulate_and_reconstruct(self, **settings):
        reconstruct = self.open_widget("Reconstruct")
        simulate = self.open_widget("Simulate")
        simulate.target.current_plane_only.value = False
        simulate.instrument.simulation_form.set_values(settings)
        self.click_button(simulate, "Reconstruct ›")
        return simulate, reconstruct

    def run_copied_script(self, widget):
        """Run the script of Copy as Python, and return its variables."""
        self.click_button(widget, "Export/Copy as Python")
        variables = {"viewer": self.viewer}
        exec(QApplication.clipboard().text(), variables)
        return variables
