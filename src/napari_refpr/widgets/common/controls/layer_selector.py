"""A dropdown of the viewer's layers."""

from collections.abc import Callable

from napari import Viewer
from napari.layers import Layer
from psygnal import Signal

from ..layers.metadata import get_channel_group
from .layout import fit_popup_width, make_dropdown, set_disabled_reason

type LayerPredicate = Callable[[Layer], bool]


class LayerSelector:
    """A choice among the layers that satisfy ``accepts``, which follows additions, removals and renaming.

    ``none_label`` adds an entry for no layer. A new layer that satisfies ``auto_select`` is selected at once.
    """

    changed = Signal()

    def __init__(
        self,
        viewer: Viewer,
        accepts: LayerPredicate,
        tooltip: str,
        none_label: str = "",
        auto_select: LayerPredicate | None = None,
    ) -> None:
        self.accepts = accepts
        self._viewer = viewer
        self._tooltip = tooltip
        self._none_label = none_label
        self._auto_select = auto_select
        self._known_ids: set[str] = set()
        self.control = make_dropdown(self._list_choices, tooltip)
        self.control.changed.connect(lambda: self.changed.emit())
        self.update_choices()

    @property
    def layer(self) -> Layer:
        """None if no layer is selected, or while the control is disabled."""
        selected_id = self.control.value if self.control.native.isEnabled() and self.control.choices else None
        return next((layer for layer in self._viewer.layers if _get_choice_id(layer) == selected_id), None)

    def select_layer(self, layer: Layer | None) -> None:
        self.control.value = _get_choice_id(layer)

    def set_disabled_reason(self, reason: str) -> None:
        set_disabled_reason(self.control, reason, self._tooltip)

    def update_choices(self) -> None:
        layers = [layer for layer in self._viewer.layers if self.accepts(layer)]
        previous_layer = self.layer
        new_layers = [
            layer
            for layer in layers
            if _get_choice_id(layer) not in self._known_ids and self._auto_select and self._auto_select(layer)
        ]
        self._known_ids = set(map(_get_choice_id, layers))
        displayed_names = [self.control.native.itemText(index) for index in range(len(self.control))]
        if not new_layers and displayed_names == [name for name, _ in self._list_choices()]:
            return
        next_layer = _find_first_channel(new_layers[-1], layers) if new_layers else previous_layer
        with self.control.changed.blocked():
            self.control.choices = []
            self.control.choices = self._list_choices
            if _get_choice_id(next_layer) in self._known_ids:
                self.select_layer(next_layer)
        fit_popup_width(self.control)
        if _get_choice_id(self.layer) != _get_choice_id(previous_layer):
            self.changed.emit()

    def _list_choices(self, _: object = None) -> list[tuple[str, str]]:
        choices = [(layer.name, _get_choice_id(layer)) for layer in self._viewer.layers if self.accepts(layer)]
        return [(self._none_label, _get_choice_id(None)), *choices] if self._none_label else choices


def _get_choice_id(layer: Layer | None) -> str:
    return "" if layer is None else str(layer.unique_id)


def _find_first_channel(layer: Layer, layers: list[Layer]) -> Layer:
    group = get_channel_group(layer)
    return next(channel for channel in layers if get_channel_group(channel) is group) if group else layer
