"""Write the example files of the current format version: ``python -m tests.io.write_released``."""

from pathlib import Path

import napari_refpr as rp
from napari_refpr.io.layouts import FORMAT_VERSION

from . import example_averages, example_holograms, example_results

RELEASED_DIRECTORY = Path(__file__).parent / "released"
CURRENT_RESULTS = example_results.RESULTS | example_holograms.RESULTS | example_averages.RESULTS
CURRENT_FILES = {f"{name.replace(' ', '-')}.ome.tif": result for name, result in CURRENT_RESULTS.items()}
CURRENT_FILES["phase.ome.zarr"] = CURRENT_RESULTS["phase"]


def write_example_files(output_directory):
    output_directory.mkdir(exist_ok=True)
    for name, result in CURRENT_FILES.items():
        rp.save(result, output_directory / name, overwrite=True)
    rp.save_settings(example_results.PROVENANCE, output_directory / "settings.json", overwrite=True)
    rp.write_poses(example_results.POSES, output_directory / "poses.csv", overwrite=True)


if __name__ == "__main__":
    write_example_files(RELEASED_DIRECTORY / str(FORMAT_VERSION))
