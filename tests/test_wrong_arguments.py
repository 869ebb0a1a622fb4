import numpy as np
import pytest

import napari_refpr as rp

IMAGE = np.eye(16)


@pytest.mark.parametrize(
    ("function", "arguments"),
    [
        (rp.reconstruct, [IMAGE]),
        (rp.split_resolution, [IMAGE]),
        (rp.make_reference, [16]),
        (rp.make_reference, [IMAGE]),
        (rp.resize_reference, [IMAGE, 32]),
        (rp.cut_tiles, [IMAGE, (8, 8)]),
        (rp.apply_poses, [IMAGE, np.zeros(1)]),
        (rp.aligned_tiles, [IMAGE, rp.Poses.make_identity(2)]),
        (rp.write_poses, [IMAGE, "a.csv"]),
        (rp.save, [IMAGE, "a.ome.tif"]),
        (rp.save_plot, [IMAGE, "a.png"]),
        (rp.save_animation, [None, "a.gif"]),
        (rp.save_settings, [IMAGE, "a.json"]),
        (rp.compare_references, [IMAGE, "default"]),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_argument_of_the_wrong_type_or_shape_raises_input_error(function, arguments, working_directory):
    with pytest.raises(rp.InputError):
        function(*arguments)
