"""The sample images, which are installed with the package or its dependencies."""

from importlib.resources import files

from ..runtime.errors import InputError
from ..schema.images import Grid, ImageStack
from .images import read_series

SAMPLE_NAMES = ("cell", "beads", "particle", "pores", "pore-field", "mixed-pores", "off-axis", "in-line", "time-lapse")
CELL_CROP = (slice(245, 501), slice(294, 550))
CELL_PIXEL_SIZE_UM = (0.107, 0.107)


def sample(name: str) -> ImageStack:
    """Load a sample image, without network access.

    Parameters
    ----------
    name : {"cell", "beads", "particle", "pores", "pore-field", "mixed-pores", "off-axis", "in-line", "time-lapse"}
        "cell" is a micrograph (Müller et al. 2018, CC0, from scikit-image). The others are synthetic.

    Returns
    -------
    ImageStack
        The image (..., Y, X) with its calibration.

    Examples
    --------
    >>> cell = sample("cell")
    >>> cell.data.shape, cell.pixel_size_um
    ((256, 256), (0.107, 0.107))
    """
    if name not in SAMPLE_NAMES:
        raise InputError(f"`name` must be one of the samples {', '.join(SAMPLE_NAMES)}; got {name!r}.")
    if name != "cell":
        return read_series(sample_path(f"{name}.tif"))
    from skimage import data

    return ImageStack(data.cell()[CELL_CROP], Grid(pixel_size_um=CELL_PIXEL_SIZE_UM), name)


def sample_path(file_name: str) -> str:
    """Return the installed path of a sample file.

    Parameters
    ----------
    file_name : str
        The name of a file in sample_data/, with its suffix.

    Returns
    -------
    str
        The absolute path.

    Examples
    --------
    >>> load_reference(sample_path("reference-64.ome.tif")).image.shape
    (64, 64)
    """
    return str(files("napari_refpr_data").joinpath("sample_data").joinpath(file_name))
