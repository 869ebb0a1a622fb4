"""A slider over named steps."""

from collections.abc import Callable, Sequence

from magicgui.widgets import Label, Slider

from .layout import LABEL_WIDTH_PX, make_row


class StepSlider:
    """A slider inside a widget. napari's sliders are shared by all stacks, so that moving one would move others."""

    def __init__(self, tooltip: str) -> None:
        self.label = Label()
        self.label.min_width = LABEL_WIDTH_PX
        self.slider = Slider(min=0, max=0, readout=False, tooltip=tooltip)
        self.row = make_row(self.label, self.slider)
        self.row.native.layout().setStretch(0, 0)
        self.slider.changed.connect(self._on_move)
        self.clear_steps()

    def set_steps(self, names: Sequence[str], show_step: Callable[[int], object], initial_step: int = -1) -> None:
        """Call ``show_step`` with the step's index, now and whenever it changes."""
        self.clear_steps()
        self.slider.max = len(names) - 1
        self.slider.value = initial_step % len(names)
        self._names = names
        self._show_step = show_step
        self.row.native.setVisible(len(names) > 1)
        self._on_move()

    def move_to_end(self) -> None:
        self.slider.value = int(self.slider.max)

    def clear_steps(self) -> None:
        self._names = ()
        self.row.native.hide()

    def _on_move(self) -> None:
        if self._names:
            self.label.value = self._names[self.slider.value]
            self._show_step(self.slider.value)
