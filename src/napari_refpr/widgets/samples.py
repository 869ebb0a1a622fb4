"""The commands of napari's File › Open Sample."""

from functools import partial
from typing import Any

from napari import current_viewer

from ..io.samples import sample
from .common.layers.files import build_channel_arguments


def load_sample_layers(name: str) -> list[tuple[Any, ...]]:
    """Return one napari layer data tuple for each channel."""
    channels = build_channel_arguments(current_viewer(), sample(name), f"rp.sample({name!r})", None)
    return [(arguments.pop("data"), arguments, "image") for arguments in channels]


load_cell = partial(load_sample_layers, "cell")
load_beads = partial(load_sample_layers, "beads")
load_particle = partial(load_sample_layers, "particle")
load_pores = partial(load_sample_layers, "pores")
load_pore_field = partial(load_sample_layers, "pore-field")
load_mixed_pores = partial(load_sample_layers, "mixed-pores")
load_off_axis = partial(load_sample_layers, "off-axis")
load_in_line = partial(load_sample_layers, "in-line")
load_time_lapse = partial(load_sample_layers, "time-lapse")
