"""Linear rescaling of image values."""

import numpy as np


def normalize_min_max(image: np.ndarray) -> np.ndarray:
    """Map the minimum to 0 and the maximum to 1, in single precision. A constant image becomes 0."""
    return ((image - image.min()) / max(np.ptp(image), 1e-9)).astype(np.float32)
