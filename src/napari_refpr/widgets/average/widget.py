"""The controls and actions of the Average widget."""

from dataclasses import replace
from enum import Enum
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from napari import Viewer
from napari.layers import Layer, Points

from ...io.aligned_localizations import write_aligned_localizations
from ...io.poses import read_poses, write_poses
from ...io.positions import read_positions
from ...io.saving import save
from ...io.units import NANOMETERS_PER_MICROMETER
from ...results.average import OUTLIER_LABEL, Average
from ...results.synchronization import Synchronization
from ...runtime.errors import InputError
from ...runtime.messages import format_count
from ...schema.averaging import AverageSettings, PickingSettings
from ..common.base_widget import STOPPED_MESSAGE, Action, BaseWidget
from ..common.controls.form import SettingsForm
from ..common.controls.layer_selector import LayerSelector
from ..common.controls.layout import Section, make_column, make_dropdown, make_row
from ..common.controls.step_slider import StepSlider
from ..common.controls.table import Checklist
from ..common.export.dialogs import CSV_FILES, TABLE_FILES, FileType
from ..common.jobs.task import make_single_step_job
from ..common.layers.display import find_layer_by_id, hide_results
from ..common.layers.files import OpenedFile
from ..common.layers.metadata import LayerId, is_input_image, is_input_or_reconstruction, is_user_layer
from ..common.layers.panels import fit_view_to_layer
from ..common.layers.scales import CHANNEL_AXIS_LABEL, ITERATION_AXIS_LABEL
from ..common.layers.source import LayerSource
from ..common.scripts import Script
from . import jobs
from .gallery import ClassGallery, ParticleTable
from .inputs import TableOptions, apply_pixel_size, is_table_path, read_image_file
from .tiles import FieldSource, TileSource
from .views import NO_TILE, POINT_STYLE, AverageViews, ClassStatistic, get_world_points, remove_preview, show_preview

if TYPE_CHECKING:
    from ...averaging.picking import Candidates

HINT = "Picks particles, classifies them without a template, excludes outliers, and averages each class."
RENDERING_SETTINGS = ("pixel_size_nm", "tile_size")
THRESHOLD_STEP_COUNT = 100
MIN_SLIDER_THRESHOLD = 2
MRC_STACK_FILES = FileType("MRC stack", (".mrcs",))


class TileMode(Enum):
    POINTS = "around points"
    PLANES = "its planes"
    GRID = "on a grid"


class PlotKind(Enum):
    FRC = "resolution (FRC)"
    SYMMETRY = "symmetry"
    RADIAL_PROFILE = "radial profile"


class AverageWidget(BaseWidget):
    def __init__(self, napari_viewer: Viewer) -> None:
        super().__init__(napari_viewer, HINT)
        self.views: AverageViews | None = None
        self.synchronization: Synchronization | None = None
        self._selected_class = 0
        self.image_selector = self.make_layer_selector(
            is_input_or_reconstruction,
            "A field, a stack of tiles, or localizations. Of several channels, the one to align on.",
            auto_select=is_input_or_reconstruction,
        )
        self.points_selector = self.make_layer_selector(
            _is_user_points, "One point on each particle. Add and delete them freely.", auto_select=_is_user_points
        )
        self.other_image_selector = self.make_layer_selector(is_input_image, "Another image of the same particles.")
        self.tile_mode = make_dropdown([(mode.value, mode) for mode in TileMode], "Where the tiles come from.")
        self.picking_form = SettingsForm(
            PickingSettings, {"diameter": "", "pixel_size_nm": "the file's", "camera_pixel_nm": "the file's"}
        )
        self.averaging_form = SettingsForm(AverageSettings, {"channel": "0"})
        self.points_unit = make_dropdown(
            [("auto", None), *((unit, unit) for unit in ("px", "µm", "nm"))], "Of a table of points."
        )
        self.pooled_list = Checklist("More fields or stacks. Fields are picked by the diameter.", check_new_items=False)
        self.plot_kind = make_dropdown(
            [(kind.value, kind) for kind in PlotKind], "For the selected class. A peak at n suggests n-fold symmetry."
        )
        self.gallery = ClassGallery()
        self.table = ParticleTable()
        self.step_slider = StepSlider("The iterations of the alignment, or the aligned tiles.")
        self.threshold_slider = StepSlider("The minimum score of a pick. Moving it replaces any edits of the points.")
        self._picks_id: LayerId | None = None
        self.table_options = TableOptions()
        self._build_layout()
        self.tile_mode.changed.connect(lambda: self.update_controls())
        for selector in (self.points_selector, self.image_selector):
            selector.changed.connect(lambda: self._infer_tile_mode())
        self.plot_kind.changed.connect(lambda: self._update_plot())
        self.table.selection_changed.connect(lambda: self.run_action(self._show_selected_tiles))
        self.gallery.class_clicked.connect(lambda label: self.run_action(partial(self.select_class, label)))
        self._infer_tile_mode()

    def _build_layout(self) -> None:
        pick_button = self.make_button(
            "Pick", "Find the particles of this diameter.", self.start_picking, self._get_no_image_reason
        )
        open_points_button = self.make_button(
            "Open…",
            "Positions, from a table.",
            lambda: self.prompt_input(self.load_points, TABLE_FILES),
            self._get_no_image_reason,
        )
        average_button = self.make_button(
            "Average",
            "Classify and align the tiles, and average each class.",
            self.start_averaging,
            self._get_no_tiles_reason,
        )
        keep_button = self.make_button(
            "Keep",
            "Include the selected tiles in the average.",
            partial(self.set_selected_tiles_kept, True),
            self._get_no_selection_reason,
        )
        exclude_button = self.make_button(
            "Exclude",
            "Exclude the selected tiles from the average.",
            partial(self.set_selected_tiles_kept, False),
            self._get_no_selection_reason,
        )
        apply_button = self.make_button(
            "Apply", "Average that image at the same poses.", self.average_other_image, self._get_no_other_image_reason
        )
        poses_button = self.make_button(
            "Average at poses from a file…",
            "Skip the alignment.",
            lambda: self.prompt_input(self.average_at_saved_poses, TABLE_FILES),
            self._get_no_tiles_reason,
        )
        show_actions: dict[str, Action] = {
            "Table of particles": self.show_table,
            **{statistic.value: partial(self.show_statistic, statistic) for statistic in ClassStatistic},
            "Aligned tiles, best first": self.show_aligned_tiles,
            "Montage of each class": self.show_montages,
            "Synchronization": self.show_synchronization,
            "Iterations as a stack": self.show_iteration_stack,
            "Angles as arrows": lambda: self._require_tiles().show_angle_arrows(),
        }
        show_button = self.make_menu_button("Show", "More about the result.", show_actions, self.get_no_result_reason)
        export_button = self.make_export_button(
            {
                "Averages…": lambda: self.export_content(self._show_final_result().average, "average"),
                "Classes as MRC stack…": self.export_mrc_stack,
                "Table of particles…": self.export_poses,
                "Aligned localizations…": self.export_localizations,
                "Animation…": self.export_iterations,
            }
        )
        self._table_column = make_column(self.table, make_row(keep_button, exclude_button))
        self._table_column.native.hide()
        self.picking_form.make_rows("diameter")
        other_image_row = ("Other image", make_row(self.other_image_selector.control, apply_button))
        self.set_layout(
            [
                ("Image", self.make_open_row(self.image_selector)),
                ("Tiles", self.tile_mode),
                ("Diameter (px)", make_row(self.picking_form.controls["diameter"], pick_button)),
                self.threshold_slider.row,
                ("Points", make_row(self.points_selector.control, open_points_button)),
                *self.averaging_form.make_rows("classes"),
                average_button,
            ],
            [
                self.gallery,
                self.step_slider.row,
                make_row(self.plot_kind, show_button, export_button),
                self._table_column,
                Section(
                    "Tiles and scale",
                    *self.picking_form.make_rows(),
                    ("Unit of points", self.points_unit),
                    *self.table_options.rows,
                ),
                Section("Alignment", *self.averaging_form.make_rows(excluded=("keep_iterations",))),
                Section("Pool with", self.pooled_list),
                Section("Reuse poses", other_image_row, poses_button),
            ],
        )

    @property
    def result(self) -> jobs.AveragingResult | None:
        return self.views.result if self.views else None

    def has_result(self) -> bool:
        return self.result is not None

    def get_script(self) -> Script:
        return self._show_final_result().script

    def on_layers_changed(self) -> None:
        self.pooled_list.set_names([layer.name for layer in self.viewer.layers if is_input_image(layer)])
        if find_layer_by_id(self.viewer, self._picks_id) is None:
            self.threshold_slider.clear_steps()
        super().on_layers_changed()

    def update_controls(self) -> None:
        layer = self.image_selector.layer
        uses_planes = self.tile_mode.value is TileMode.PLANES and layer is not None
        self.picking_form.set_disabled_reason("The planes are the tiles." if uses_planes else "", "tile_size")
        may_have_channels = layer is not None and (
            CHANNEL_AXIS_LABEL in layer.axis_labels or bool(layer.source.path) or layer.rgb
        )
        reason = "" if may_have_channels else "The alignment uses the selected image."
        self.averaging_form.set_disabled_reason(reason, "channel")
        super().update_controls()

    def open_file(self, path: Path, selector: LayerSelector, **localization_options: Any) -> None:
        if not is_table_path(path):
            job = make_single_step_job("Opening", partial(read_image_file, path))
            self.start_job(job, lambda file: self.on_file_opened(file, selector))
            return
        settings = self.picking_form.get_settings()
        rendering = {name: value for name in RENDERING_SETTINGS if (value := getattr(settings, name))}
        keywords = localization_options | rendering | self.table_options.record_keywords(path, settings)
        super().open_file(path, selector, **keywords)

    def on_file_opened(self, file: OpenedFile, selector: LayerSelector) -> None:
        if isinstance(file.content, Average):
            self._show_result(jobs.AveragingResult.from_file(file.content, file.path))
        else:
            super().on_file_opened(file, selector)

    def start_picking(self) -> None:
        settings = self.picking_form.get_settings()
        apply_pixel_size(self.viewer, self.image_selector.layer, settings)
        channel = self.averaging_form.get_settings().channel
        field = FieldSource.from_layer(self.image_selector.layer, self.viewer, channel)

        def show_candidates(candidates: Candidates) -> None:
            positions = candidates.select_positions(settings.threshold)
            points = self._add_points(f"picks: {field.title}", positions, field.source, settings)
            self.status.set_text("No particles were found.")
            self._connect_threshold_slider(candidates, points, settings.threshold)

        self.start_job(partial(jobs.find_field_candidates, field, settings, channel), show_candidates)

    def load_points(self, path: Path) -> None:
        settings = self.picking_form.get_settings()
        apply_pixel_size(self.viewer, self.image_selector.layer, settings)
        source = LayerSource.from_layer(self.image_selector.layer, self.viewer)
        positions = read_positions(path, source.read_stack(), unit=self.points_unit.value)
        if positions.shape[1] > len(source.index):
            raise InputError(
                f"The positions have {positions.shape[1]} coordinates, but {source.name} has {len(source.index)} axes."
            )
        self._add_points(path.stem, positions, source, settings)

    def start_averaging(self) -> None:
        tile_source = self._make_tile_source()

        def on_stopped() -> None:
            remove_preview(self.viewer)
            self.status.set_text(STOPPED_MESSAGE)

        self.runner.start_job(
            partial(jobs.compute_averages, tile_source, self.averaging_form.get_settings()),
            on_done=self._show_result,
            on_preview=partial(show_preview, self.viewer, tile_source.field.source),
            on_stopped=on_stopped,
            on_failed=partial(remove_preview, self.viewer),
        )

    def average_at_saved_poses(self, path: Path) -> None:
        script = Script.from_line(f"average = rp.read_poses({str(path)!r})")
        tile_source = self._make_tile_source()
        settings = self.averaging_form.get_settings()
        job = partial(jobs.average_at_poses, tile_source, partial(read_poses, path), script, str(path), settings)
        self.start_job(job, self._show_result)

    def average_other_image(self) -> None:
        result = self._require_tiles().result
        original = result.tile_source
        assert original
        other = TileSource.from_layer(
            self.other_image_selector.layer,
            self.viewer,
            original.picking_settings,
            original.is_cut,
            original.world_points,
            original.channel,
        )
        if other.table_paths and not other.is_cut:
            other = replace(other, table_keywords=self._get_second_table_keywords(other.table_paths[0], result.average))
        if other.key == original.key:
            raise InputError("These are the same tiles: choose another image.")
        expected_scale = original.field.source.transform.scale[-2:]
        actual_scale = other.field.source.transform.scale[-2:]
        if other.is_cut and not np.allclose(actual_scale, expected_scale):
            raise InputError(
                f"The other image must have the scale of the first, {expected_scale.tolist()}; "
                f"got {actual_scale.tolist()}."
            )
        settings = self.averaging_form.get_settings()
        job = partial(jobs.average_at_poses, other, lambda: result.average, result.script, result.key, settings)
        self.start_job(job, self._show_result)

    def set_selected_tiles_kept(self, keep: bool) -> None:
        result = self._require_tiles().result
        settings = self.averaging_form.get_settings()
        job = partial(jobs.update_kept_tiles, result, self.table.get_selected_tiles(), keep, settings)
        self.start_job(job, self._show_result)

    def select_class(self, label: int) -> None:
        assert self.views
        if label != OUTLIER_LABEL:
            self._selected_class = label
        self.show_table()
        self.table.select_class(self.views.average.labels == label)
        self._update_plot()
        if (self.views.match_points(self.points_selector.layer) != NO_TILE).any():
            self.views.fit_view_to_field()

    def show_table(self) -> None:
        self._table_column.native.show()

    def show_statistic(self, statistic: ClassStatistic) -> None:
        assert self.views
        self._reset_step_slider()
        self.views.show_statistic(statistic)

    def show_aligned_tiles(self) -> None:
        views = self._require_tiles()
        indices = self.table.tile_indices

        def on_done(tiles: np.ndarray) -> None:
            self.step_slider.move_to_end()
            names = [f"Tile {index}" for index in indices]
            self.step_slider.set_steps(names, lambda rank: views.show_tile(tiles, indices[rank]), initial_step=0)
            self.status.set_text("The slider goes through the aligned tiles, class by class and best first.")

        self.start_job(partial(jobs.align_tiles, views.result, self.averaging_form.get_settings()), on_done)

    def show_montages(self) -> None:
        views = self._require_tiles()

        def on_done(tiles: np.ndarray) -> None:
            self._reset_step_slider()
            views.show_montages(tiles)
            self.status.set_text("Each montage shows aligned tiles, from the best score to the worst.")

        self.start_job(partial(jobs.align_tiles, views.result, self.averaging_form.get_settings()), on_done)

    def show_iteration_stack(self) -> None:
        assert self.views
        self._reset_step_slider()
        self.views.show_iteration_stack(self._selected_class)

    def show_synchronization(self) -> None:
        views = self._require_tiles()

        def on_done(synchronization: Synchronization) -> None:
            self._reset_step_slider()
            self.synchronization = synchronization
            views.show_synchronization(synchronization)
            self.plot_view.show_plot(synchronization.plot)
            self.status.set_text(f"{synchronization.summary()} Select a row of the table to plot that tile.")

        settings = self.averaging_form.get_settings()
        self.start_job(partial(jobs.synchronize_class, views.result, self._selected_class, settings), on_done)

    def export_mrc_stack(self) -> None:
        average = self._show_final_result().average
        self.start_export(partial(save, average, overwrite=True), "classes.mrcs", MRC_STACK_FILES)

    def export_localizations(self) -> None:
        result = self._show_final_result()
        if not (paths := result.tile_source and result.tile_source.table_paths):
            raise InputError("Only tiles from a table of localizations have localizations: open one, and average it.")
        keywords = self.table_options.get_keywords(paths[0])
        write_file = partial(write_aligned_localizations, result.average, paths, overwrite=True, **keywords)
        self.start_export(write_file, "aligned.csv", CSV_FILES)

    def export_figure(self) -> None:
        assert self.views
        self._show_final_result()
        self.views.display_panels()
        super().export_figure()

    def export_poses(self) -> None:
        average = self._show_final_result().average
        self.start_export(partial(write_poses, average, overwrite=True), "particles.csv", TABLE_FILES)

    def export_iterations(self) -> None:
        iterations = self._show_final_result().average.classes[self._selected_class].iterations
        if iterations is None:
            raise InputError("Only an alignment has iterations to animate.")
        self.export_animation(iterations)

    def _make_tile_source(self) -> TileSource:
        settings = self.picking_form.get_settings()
        layer = self.image_selector.layer
        pooled_names = [name for name in self.pooled_list.get_checked_names() if name != layer.name]
        pooled_layers = [self.viewer.layers[name] for name in pooled_names]
        for field_layer in (layer, *pooled_layers):
            apply_pixel_size(self.viewer, field_layer, settings)
        world_points = None
        if self.tile_mode.value is TileMode.POINTS:
            world_points = get_world_points(self.points_selector.layer)
        channel = self.averaging_form.get_settings().channel
        is_cut = self.tile_mode.value is not TileMode.PLANES
        tile_source = TileSource.from_layer(layer, self.viewer, settings, is_cut, world_points, channel)
        # A field includes all its channels, so several checked channels of one image count once.
        fields = [
            tile_source.field,
            *(FieldSource.from_layer(other, self.viewer, tile_source.channel) for other in pooled_layers),
        ]
        unique_fields = {
            frozenset(source.layer_id for source in field.channels or [field.source]): field for field in fields
        }
        return replace(tile_source, pooled_fields=tuple(unique_fields.values())[1:])

    def _show_final_result(self) -> jobs.AveragingResult:
        """Move the slider to the result, so that the display matches what is exported, and return the result."""
        assert self.result
        self._reset_step_slider()
        return self.result

    def _show_result(self, result: jobs.AveragingResult) -> None:
        self.step_slider.clear_steps()
        views = AverageViews(self.viewer, result)
        views.show_result()
        self.views = views
        self._selected_class = 0
        self.gallery.set_average(result.average, views.channel_limits)
        self.table.set_average(result.average)
        self.synchronization = None
        views.color_points(self.points_selector.layer)
        self.status.set_text(result.average.summary())
        self._reset_step_slider()
        self._update_plot()

    def _reset_step_slider(self) -> None:
        """Make the slider select the iteration, and move it to the final averages."""
        if views := self.views:
            classes = views.average.classes
            count = max(0 if average.iterations is None else len(average.iterations) - 1 for average in classes)
            names = [*(f"Iteration {iteration}" for iteration in range(count)), "Final average"]
            self.step_slider.set_steps(names, lambda step: views.show_iteration(step if step < count else None))

    def _update_plot(self) -> None:
        if not self.views:
            return
        average = self.views.average.classes[self._selected_class]
        match self.plot_kind.value:
            case PlotKind.SYMMETRY:
                self.plot_view.show_plot(average.symmetry_plot)
            case PlotKind.RADIAL_PROFILE:
                self.plot_view.show_plot(average.radial_plot)
            case PlotKind.FRC if average.resolution_px:
                self.plot_view.show_plot(average.plot)
            case _:
                self.plot_view.clear_plot()

    def _show_selected_tiles(self) -> None:
        if self.views and len(indices := self.table.get_selected_tiles()):
            self.views.select_tiles(indices.tolist(), self.points_selector.layer)
            if self.synchronization and len(indices) == 1:
                for index in np.flatnonzero(self.synchronization.tile_indices == indices[0]):
                    self.plot_view.show_plot(partial(self.synchronization.plot, int(index)))

    def _add_points(self, name: str, positions: np.ndarray, source: LayerSource, settings: PickingSettings) -> Points:
        self.threshold_slider.clear_steps()
        hide_results(self.viewer, keep=[source.layer_key])
        if (previous_points := self.points_selector.layer) is not None:
            previous_points.visible = False
        transform = source.layer_transform
        rank = positions.shape[1]
        points = self.viewer.add_points(
            positions,
            name=name,
            size=settings.diameter or settings.effective_tile_size,
            scale=transform.scale[-rank:],
            translate=transform.translate[-rank:],
            units=transform.units[-rank:],
            **POINT_STYLE,
        )
        self.tile_mode.value = TileMode.POINTS
        fit_view_to_layer(self.viewer, source.layer_id)
        return points

    def _connect_threshold_slider(self, candidates: Candidates, points: Points, threshold: float | None) -> None:
        """Make the slider select the candidates that ``points`` shows, and start it at ``threshold``."""
        if not len(candidates.z_scores):
            return
        max_score = max(candidates.z_scores.max(), MIN_SLIDER_THRESHOLD)
        thresholds = np.unique(np.geomspace(MIN_SLIDER_THRESHOLD, max_score, THRESHOLD_STEP_COUNT).round(1)).tolist()
        initial_value = threshold or float(np.median(candidates.default_thresholds))
        initial_step = int(np.searchsorted(thresholds, initial_value))
        names = [f"Threshold {value:g} σ" for value in thresholds]
        names.insert(initial_step, f"Threshold {initial_value:.3g} σ" if threshold else f"Auto ({initial_value:.3g} σ)")
        thresholds.insert(initial_step, threshold)

        def show_picks(step: int) -> None:
            self.picking_form.set_value("threshold", thresholds[step])
            points.selected_data = set()
            points.data = candidates.select_positions(thresholds[step])
            points.border_color = POINT_STYLE["border_color"]
            count = format_count(len(points.data), "particle")
            self.status.set_text(f"Picked {count}. Add or delete points if necessary, then click Average.")

        self._picks_id = points.unique_id
        self.threshold_slider.set_steps(names, show_picks, initial_step)

    def _get_second_table_keywords(self, path: Path, average: Average) -> dict[str, Any] | None:
        """Return the keywords that render another table's tiles at the centers of the tiles of ``average``."""
        if not (average.sources and average.grid.pixel_size_um):
            return None
        return self.table_options.get_keywords(path) | {
            "pixel_size_nm": average.grid.pixel_size_um[0] * NANOMETERS_PER_MICROMETER,
            "tile_size": average.image.shape[-1],
            "centers_um": average.sources.centers_um.tolist(),
        }

    def _infer_tile_mode(self) -> None:
        if (layer := self.image_selector.layer) is None:
            return
        points = self.points_selector.layer
        has_points = points is not None and is_user_layer(layer) and points.ndim == layer.ndim
        is_stack = any(label not in (CHANNEL_AXIS_LABEL, ITERATION_AXIS_LABEL) for label in layer.axis_labels[:-2])
        self.tile_mode.value = TileMode.PLANES if is_stack and not has_points else TileMode.POINTS

    def _require_tiles(self) -> AverageViews:
        if not (self.views and self.views.result.tile_source):
            raise InputError("A result from a file has no tiles: open those, and use Reuse poses.")
        return self.views

    def _get_no_image_reason(self) -> str:
        if self.image_selector.layer is None:
            return "Open a field or some tiles first, or a sample from File › Open Sample."
        return ""

    def _get_no_tiles_reason(self) -> str:
        needs_points = self.tile_mode.value is TileMode.POINTS and self.points_selector.layer is None
        reason = "Give the diameter and click Pick, or add a Points layer." if needs_points else ""
        return self._get_no_image_reason() or reason

    def _get_no_other_image_reason(self) -> str:
        reason = "Open the other image." if self.other_image_selector.layer is None else ""
        return self.get_no_result_reason() or reason

    def _get_no_selection_reason(self) -> str:
        return "" if len(self.table.get_selected_tiles()) else "Select rows of the table."


def _is_user_points(layer: Layer) -> bool:
    return isinstance(layer, Points) and is_user_layer(layer)
