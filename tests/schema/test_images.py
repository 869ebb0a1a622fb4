import numpy as np
import pytest

import napari_refpr as rp
from napari_refpr.schema.images import Grid

GRID = Grid(axes="ZCYX", pixel_size_um=(0.5, 0.25), z_step_um=2, channel_names=("DAPI", "GFP"))
STACK = rp.ImageStack(np.arange(3 * 2 * 8 * 8).reshape(3, 2, 8, 8), GRID)


def test_slicing_updates_the_physical_position():
    region = STACK[1:, ..., 2:, 4:]
    assert region.data.shape == (2, 2, 6, 4)
    assert region.grid.corner_um == (2, 1, 1)


def test_selected_channel_keeps_its_name():
    channel = STACK.channel(1)
    np.testing.assert_array_equal(channel, STACK.data[:, 1])
    assert (channel.axes, channel.grid.channel_names) == ("ZYX", ("GFP",))


@pytest.mark.parametrize(("index", "message"), [(None, "must be from 0 to 1; got None"), (2, "no channel 2")])
def test_missing_or_invalid_channel_index_raises_input_error(index, message):
    with pytest.raises(rp.InputError, match=message):
        STACK.channel(index)


@pytest.mark.parametrize("key", [np.s_[::2], np.s_[..., 0]])
def test_index_that_invalidates_the_calibration_raises_input_error(key):
    with pytest.raises(rp.InputError, match="slices with a step of 1"):
        STACK[key]


@pytest.mark.parametrize(("name", "value"), [("pixel_size_um", (1, 0)), ("z_step_um", -0.5), ("time_step_s", 0)])
def test_nonpositive_spacing_is_named_in_the_error(name, value):
    with pytest.raises(rp.InputError) as error:
        rp.calibrated(STACK, **{name: value})
    assert str(error.value) == f"`{name}` must be positive; got {value}."
