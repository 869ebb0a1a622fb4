import numpy as np
import pytest
from synthetic_data import make_cell_phantom

from napari_refpr.numerics.phase_unwrapping import compute_unwrapped_phase


@pytest.mark.parametrize("has_vortex", [False, True])
def test_unwrapped_phase_has_zero_background_in_every_plane(has_vortex):
    expected = 12 * make_cell_phantom(64, [(20, 24)], 18)
    fields = np.exp(1j * (expected + np.reshape([0, 3, 3.3], (3, 1, 1))))
    if has_vortex:
        fields[:, 56:58, 56:58] *= np.exp(1j * np.array([[0.8, 2.4], [-0.8, -2.4]]))
    phases = compute_unwrapped_phase(fields, is_nonnegative=False)
    np.testing.assert_allclose(phases[:, :50], [expected[:50]] * 3, atol=1e-4)
