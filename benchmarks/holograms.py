"""Compare hologram reconstruction with qpretrieve and pyholoscope, on 1024 px frames with a ground truth.

    pip install qpretrieve pyholoscope pyfftw
    python benchmarks/holograms.py

Every method receives the distance and the background. The setup, which runs once for a stack, is timed separately.
"""

import numpy as np
import pyholoscope
import qpretrieve
from common import describe_machine, measure_duration, print_table
from scipy import ndimage
from skimage.restoration import unwrap_phase

import napari_refpr as rp

SIDE_PX = 1024
FRAME_COUNT = 6
PHOTONS = 1e4
REPEAT_COUNT = 3
WAVELENGTH_NM = 532
PITCH_UM = 1.0
DISTANCE_MM = 0.4
FREQUENCY = np.hypot(*np.meshgrid(*2 * [np.fft.fftfreq(SIDE_PX)]))
rng = np.random.default_rng(0)


def make_cell_thickness(count, radius):
    """Return the normalized thickness of ``count`` textured cells."""
    y, x = np.indices((SIDE_PX, SIDE_PX), sparse=True)
    centers = rng.uniform(0.15, 0.85, (count, 2)) * SIDE_PX
    profile = np.max([1 - ((y - a) ** 2 + (x - b) ** 2) / rng.uniform(radius / 2, radius) ** 2 for a, b in centers], 0)
    texture = ndimage.gaussian_filter(rng.standard_normal((SIDE_PX, SIDE_PX)), 1.2)
    return profile.clip(0) * (0.85 + 0.04 * texture / texture.std())


def record_frames(waves):
    return rng.poisson(PHOTONS * abs(waves) ** 2).astype(np.float32)


def compute_error(estimate, truth):
    return float(np.mean(np.std((estimate - truth)[:, 32:-32, 32:-32], axis=(1, 2))))


def measure_row(name, run_method, truth):
    run_method()
    duration_s, estimate = measure_duration(run_method, REPEAT_COUNT)
    return (
        name,
        1000 * duration_s / FRAME_COUNT,
        compute_error(estimate if np.iscomplexobj(truth) else to_phase(estimate), truth),
    )


def to_phase(estimate):
    return np.array([unwrap_phase(np.angle(field)) for field in estimate]) if np.iscomplexobj(estimate) else estimate


def benchmark_off_axis(pupil):
    fields = np.exp([(4j - 0.2) * make_cell_thickness(12, 70) for _ in range(FRAME_COUNT)])
    fields = np.fft.ifft2(np.fft.fft2(fields) * (pupil >= FREQUENCY))
    tilt = 1.3 * np.exp(2j * np.pi * np.tensordot([0.26, 0.25], np.indices((SIDE_PX, SIDE_PX)), 1))
    frames = record_frames(fields + tilt)
    background = record_frames(1 + tilt)
    truth = to_phase(fields)
    setup_s, measurement = measure_duration(lambda: rp.from_hologram(frames, background=background, distance_mm=0))
    # Both libraries receive the detected sideband, and the widest filter that excludes the central band.
    carrier = measurement.optics.carrier
    radius = min(pupil, 0.18)
    options = {"sideband_freq": carrier, "filter_size": radius, "filter_size_interpretation": "frequency"}
    background_field = qpretrieve.OffAxisHologram(background, **options).field

    def run_qpretrieve():
        return (
            np.concatenate([qpretrieve.OffAxisHologram(frame, **options).field for frame in frames]) / background_field
        )

    yield measure_row("qpretrieve", run_qpretrieve, truth)
    yield measure_row("qpretrieve, unwrapped", lambda: to_phase(run_qpretrieve()), truth)
    crop_options = {"crop_radius": (round(radius * SIDE_PX),) * 2, "crop_mask": pyholoscope.Holo.CIRCLE}
    holo = pyholoscope.Holo(pyholoscope.OFF_AXIS, background=background, relative_phase=True, **crop_options)
    holo.calib_off_axis()
    duration_s, cropped_fields = measure_duration(lambda: [holo.process(frame) for frame in frames], REPEAT_COUNT)
    padding = [
        (0, 0),
        *[(SIDE_PX // 2 - side // 2, SIDE_PX // 2 - (side + 1) // 2) for side in cropped_fields[0].shape],
    ]
    spectra = np.pad(np.fft.fftshift(np.fft.fft2(cropped_fields), (1, 2)), padding)
    phase = to_phase(np.fft.ifft2(np.fft.ifftshift(spectra, (1, 2))))
    yield (
        "pyholoscope, at its reduced size",
        1000 * duration_s / FRAME_COUNT,
        min(compute_error(phase, truth), compute_error(-phase, truth)),
    )
    yield measure_row("refpr, direct", lambda: rp.reconstruct(measurement, method="direct").image, truth)
    yield measure_row("refpr, default, unwrapped", lambda: rp.reconstruct(measurement).phase, truth)
    yield "refpr, setup (total ms)", 1000 * setup_s, ""


def benchmark_in_line():
    truth = np.exp([(0.9j - 0.6) * make_cell_thickness(120, 11) for _ in range(FRAME_COUNT)])
    axial = np.sqrt(1 - (FREQUENCY * WAVELENGTH_NM / 1000 / PITCH_UM) ** 2) - 1
    waves = np.fft.ifft2(np.fft.fft2(truth) * np.exp(2e6j * np.pi * DISTANCE_MM / WAVELENGTH_NM * axial))
    frames = record_frames(waves)
    background = record_frames(np.ones((SIDE_PX, SIDE_PX)))
    holo = pyholoscope.Holo(
        pyholoscope.INLINE, WAVELENGTH_NM * 1e-9, PITCH_UM * 1e-6, depth=DISTANCE_MM * 1e-3, normalise=background
    )
    holo.process(frames[0])
    duration_s, estimate = measure_duration(lambda: [holo.process(frame) for frame in frames], REPEAT_COUNT)
    estimate = np.array(estimate) / np.mean(estimate)
    yield (
        "pyholoscope",
        1000 * duration_s / FRAME_COUNT,
        min(compute_error(estimate, truth), compute_error(estimate.conj(), truth)),
    )
    optics = {"wavelength_nm": WAVELENGTH_NM, "pitch_um": PITCH_UM}
    measurement = rp.from_hologram(frames, background=background, distance_mm=DISTANCE_MM, **optics)
    yield measure_row("refpr, direct", lambda: rp.reconstruct(measurement, method="direct").image, truth)

    def reconstruct_field():
        result = rp.reconstruct(measurement)
        return result.amplitude * np.exp(1j * result.phase)

    yield measure_row("refpr, default, unwrapped", reconstruct_field, truth)
    setup_s = measure_duration(lambda: rp.from_hologram(frames, background=background, **optics))[0]
    yield "refpr, setup with autofocus (total ms)", 1000 * setup_s, ""


if __name__ == "__main__":
    print(describe_machine())
    print_table("Off-axis, separated sidebands", ["", "ms per frame", "Phase error (rad)"], benchmark_off_axis(0.11))
    print_table(
        "Off-axis, sidebands overlapping the centre",
        ["", "ms per frame", "Phase error (rad)"],
        benchmark_off_axis(0.22),
    )
    print_table("In-line", ["", "ms per frame", "Field error"], benchmark_in_line())
