"""Write docs/settings.md from the fields of the settings classes: python scripts/make_settings_page.py"""

from pathlib import Path

from napari_refpr.schema import (
    averaging,
    bench,
    calibration,
    cells,
    detector,
    geometry,
    hologram,
    reference_settings,
    simulation,
)
from napari_refpr.schema.settings import format_setting, get_choices
from napari_refpr.schema.solver import SolverSettings

PAGE_PATH = Path(__file__).parent.parent / "docs" / "settings.md"
INTRODUCTION = """# Settings

Each setting is a keyword in Python, an option of the command (`max_shift` is `--max-shift`), and a labelled field in
a widget, where an empty field means None. In keywords, a layer is one iteration of the solver.
`scripts/make_settings_page.py` generates this page.
"""
SECTIONS = {
    "`simulate`": simulation.SimulationSettings,
    "`Detector`, as `detector=`": detector.Detector,
    "`Bench`, as `bench=`": bench.Bench,
    "A holographic microscope, as `hologram=`": hologram.HolographicMicroscope,
    "`Geometry`, as `geometry=`": geometry.Geometry,
    "`plan_dose`": simulation.DoseSettings,
    "`reconstruct` and `Solver`": SolverSettings,
    "`from_frames`": calibration.CalibrationSettings,
    "`from_hologram`": hologram.HologramSettings,
    "`reconstruct_direct`": hologram.DirectSettings,
    "`segment_cells`": cells.SegmentationSettings,
    "`measure_cells`": cells.DryMassSettings,
    "`make_reference`": reference_settings.ReferenceSettings,
    "`learn_reference`": reference_settings.LearningSettings,
    "Picking, in the command and the widget": averaging.PickingSettings,
    "`average_tiles`": averaging.AverageSettings,
    "`synchronize`": averaging.SynchronizationSettings,
}


def format_row(name, field):
    description = field.description
    if choices := get_choices(field):
        description += f" One of: {', '.join(choices)}."
    return f"| `{name}` | {field.title} | {format_setting(field.default) or None} | {description} |"


def render_page():
    lines = [INTRODUCTION]
    for title, settings_class in SECTIONS.items():
        lines += [f"## {title}\n", "| Keyword | Label | Default | Meaning |", "|---|---|---|---|"]
        lines += [format_row(name, field) for name, field in settings_class.model_fields.items() if field.title]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE_PATH.write_text(render_page(), "utf-8")
