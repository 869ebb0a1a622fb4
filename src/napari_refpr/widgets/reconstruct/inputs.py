"""The ways in which a layer becomes a Measurement. All of them belong in a job."""

from dataclasses import dataclass, replace

from ...results.reconstruction import Reconstruction
from ...runtime.progress import ProgressCallback
from ...schema.calibration import Calibration, CalibrationSettings
from ...schema.hologram import HologramSettings
from ...schema.measurement import Measurement
from ...schema.reference import Reference
from ..common.choosers import ReferenceChoice
from ..common.layers.files import build_load_script
from ..common.layers.metadata import FramesMetadata, LayerKey
from ..common.layers.source import LayerSource
from ..common.layers.transform import LayerTransform
from ..common.scripts import format_call, format_title


@dataclass(frozen=True)
class RawFramesInput:
    reference: LayerSource
    """A design or a calibration."""
    calibration_frames: dict[str, LayerSource]
    """The selected ones of ``dark``, ``blank``, ``flat`` and ``mask``."""
    settings: CalibrationSettings

    def calibrate_source(self, source: LayerSource, on_progress: ProgressCallback) -> FramesMetadata:
        from ...calibration.frames import calibrate_frames

        reference: Reference | Calibration
        if isinstance(content := self.reference.load_content(), Calibration):
            reference = content
            script = build_load_script("reference", self.reference.path)
        else:
            choice = ReferenceChoice(self.reference)
            reference = choice.build_reference(())
            script = choice.build_script(())
        arrays = {name: frames.read_stack().data for name, frames in self.calibration_frames.items()}
        measurement = calibrate_frames(source.read_stack(), reference, self.settings, **arrays, on_progress=on_progress)

        for name, frames in {"frames": source, **self.calibration_frames}.items():
            script += frames.build_script(name)
        arguments = ["frames", "reference", *(f"{name}={name}" for name in arrays)]
        script += f"measurement = {format_call('from_frames', *arguments, **self.settings.get_non_default_values())}"
        frame_keys = tuple((name, frames.key) for name, frames in self.calibration_frames.items())
        return FramesMetadata(
            measurement=measurement,
            target_transform=_get_target_transform(source.transform, measurement),
            script=script,
            key=LayerKey("frames", (source.key, self.reference.key, self.settings, frame_keys)),
            title=format_title(self.settings, source.title),
        )


@dataclass(frozen=True)
class HologramInput:
    images: dict[str, LayerSource]
    """The selected ones of ``background``, ``dark`` and ``background_mask``."""
    settings: HologramSettings

    def calibrate_source(self, source: LayerSource, on_progress: ProgressCallback) -> FramesMetadata:
        from ...holography.parameter_estimation import calibrate_hologram

        stacks = {name: images.read_stack() for name, images in self.images.items()}
        measurement = calibrate_hologram(source.read_stack(), self.settings, on_progress=on_progress, **stacks)

        script = source.build_script("frames")
        for name, images in self.images.items():
            script += images.build_script(name)
        arguments = ["frames", *(f"{name}={name}" for name in stacks)]
        script += f"measurement = {format_call('from_hologram', *arguments, **self.settings.get_non_default_values())}"
        return FramesMetadata(
            measurement=measurement,
            target_transform=source.transform,
            script=script,
            specimen_id=source.layer_id,
            key=LayerKey("frames", (source.key, *(images.key for images in self.images.values()))),
            title=source.title,
        )


def load_input(
    source: LayerSource, raw_input: RawFramesInput | None, hologram_input: HologramInput, on_progress: ProgressCallback
) -> FramesMetadata | Reconstruction:
    """Interpret ``source`` as known frames, raw frames with a reference, a saved result, or else as a hologram."""
    frames_key = LayerKey("frames", source.key)
    if isinstance(source.metadata, FramesMetadata):
        return source.metadata if source.metadata.key else replace(source.metadata, key=frames_key)
    if raw_input:
        return raw_input.calibrate_source(source, on_progress)
    content = source.load_content()
    if isinstance(content, Measurement):
        return FramesMetadata(
            measurement=content,
            target_transform=_get_target_transform(source.transform, content),
            script=build_load_script("measurement", source.path),
            key=frames_key,
            title=source.title,
        )
    if isinstance(content, Reconstruction):
        return content
    return hologram_input.calibrate_source(source, on_progress)


def _get_target_transform(frames_transform: LayerTransform, measurement: Measurement) -> LayerTransform:
    """Position the target to the right of its frames, at its own pixel size."""
    rank = len(frames_transform.shape)
    if rank > len(measurement.image_shape):
        exposure_axis = rank - 3
        axes = [axis for axis in range(rank) if axis != exposure_axis]
        frames_transform = LayerTransform(
            shape=tuple(frames_transform.shape[axis] for axis in axes),
            scale=frames_transform.scale[axes],
            translate=frames_transform.translate[axes],
            units=tuple(frames_transform.units[axis] for axis in axes),
            order=tuple(range(len(axes))),
        )
    return frames_transform.shift_panel(columns=1).resize_planes(
        measurement.image_shape, measurement.grid.pixel_size_um
    )
