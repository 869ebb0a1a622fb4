"""File dialogs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from magicgui.application import use_app
from napari import Viewer

from ....io.files import require_writable
from ....io.images import IMAGE_SUFFIXES, list_source_files
from ....io.localization_tables import BINARY_SUFFIXES
from ..layers.metadata import get_source_path


@dataclass(frozen=True)
class FileType:
    description: str
    suffixes: tuple[str, ...]

    @property
    def name_filter(self) -> str:
        return f"{self.description} ({' '.join(f'*{suffix}' for suffix in self.suffixes)})"


IMAGE_FILES = FileType("Images", (*IMAGE_SUFFIXES, *BINARY_SUFFIXES))
ALL_FILES = FileType("All files", ("",))
OME_TIFF_FILES = FileType("OME-TIFF", (".ome.tif",))
FIGURE_FILES = FileType("Figure", (".png", ".svg", ".pdf"))
TABLE_FILES = FileType("Table", (".csv", ".tsv", ".txt"))
CSV_FILES = FileType("Table", (".csv",))
ANIMATION_FILES = FileType("Animation", (".gif",))


def show_file_dialog(mode: Literal["r", "w"], default_name: str, file_types: tuple[FileType, ...]) -> str | None:
    name_filters = ";;".join(file_type.name_filter for file_type in file_types)
    return use_app().get_obj("show_file_dialog")(mode, None, default_name, name_filters)


def prompt_input_path(*file_types: FileType) -> Path | None:
    name = show_file_dialog("r", "", file_types)
    return Path(name) if name else None


def prompt_output_path(viewer: Viewer, default_name: str, *file_types: FileType) -> Path | None:
    """Return a writable path, which is never the file of an open layer. The dialog confirms any replacement."""
    if not (name := show_file_dialog("w", default_name, file_types)):
        return None
    known_suffixes = {".tiff"} | {Path(f"file{suffix}").suffix for item in file_types for suffix in item.suffixes}
    has_suffix = Path(name).suffix.lower() in known_suffixes
    if not has_suffix:
        name += "".join(Path(default_name).suffixes)
    input_files = [file for path in map(get_source_path, viewer.layers) if path for file in list_source_files(path)]
    # The dialog has confirmed only the name that was typed, so a completed name must not exist yet.
    return require_writable(name, has_suffix, input_files)
