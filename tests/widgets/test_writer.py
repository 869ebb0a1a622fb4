"""The writer handles every .ome.tif that napari saves, so it must preserve all attributes of a layer."""

import numpy as np
import pytest
import tifffile
from synthetic_data import make_smooth_images

import napari_refpr as rp
from napari_refpr.widgets import writer


def test_rgb_image_is_saved_as_rgb(window):
    rgb = np.uint8(255 * np.dstack(make_smooth_images(3, 8, 9)))
    window.viewer.add_image(rgb, rgb=True, scale=(2, 2), units="um").save("a.ome.tif")
    np.testing.assert_array_equal(tifffile.imread("a.ome.tif"), rgb)
    assert rp.read_images("a.ome.tif")[0].pixel_size_um == (2, 2)


def test_axes_transform_and_display_settings_round_trip(window):
    transform = {"scale": (3, 0.7, 0.1, 0.2), "translate": (0, 7, 5, 6), "units": ("s", "um", "um", "um")}
    style = {"colormap": "magenta", "contrast_limits": [0.2, 0.6], "gamma": 0.5}
    window.viewer.add_image(stack := make_smooth_images(2, 3, 8, 9), **transform, **style).save("a.ome.tif")
    window.layers.clear()
    window.open_file(window.open_widget("Simulate"), "a.ome.tif")
    layer = window.layers["a"]
    np.testing.assert_array_equal(layer.data, stack)
    assert layer.axis_labels == ("t", "z", "y", "x")
    np.testing.assert_allclose([layer.scale, layer.translate], [transform["scale"], transform["translate"]])
    assert (layer.colormap.name, layer.contrast_limits, layer.gamma) == tuple(style.values())


def test_layer_from_napari_reader_keeps_calibration_and_never_overwrites_its_file(window):
    tifffile.imwrite(
        "a.ome.tif", make_smooth_images(5, 8, 9), metadata={"axes": "ZYX", "PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5}
    )
    (layer,) = window.viewer.open("a.ome.tif")
    window.patch(writer, "show_error", window.errors.append)
    with pytest.warns(UserWarning, match="No data written"):
        layer.save("a.ome.tif")
    assert "never overwritten" in window.errors.pop()
    layer.save("b.ome.tif")
    (saved,) = rp.read_images("b.ome.tif")
    assert (saved.axes, saved.pixel_size_um) == ("ZYX", (0.5, 0.5))
