import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tifffile
from distributed import LocalCluster
from synthetic_data import (
    compute_angular_error_deg,
    compute_diffraction_pattern,
    compute_psnr,
    make_asymmetric_particle,
    make_posed_tiles,
    make_smooth_images,
)

import napari_refpr as rp
from napari_refpr.cli import main, refpr, streaming

CELLS = (100 + 3000 * make_smooth_images(5, 24, 30)).astype(np.uint16)


@pytest.fixture(autouse=True)
def _write_cells(working_directory):
    tifffile.imwrite("cells.tif", CELLS, imagej=True, resolution=(4, 4), metadata={"axes": "ZYX", "unit": "um"})


def run_commands(*command_lines):
    for command_line in command_lines:
        assert main(shlex.split(command_line)) == 0


def test_simulate_and_reconstruct_recover_a_calibrated_stack():
    run_commands("simulate cells.tif -o frames.ome.tif", "reconstruct frames.ome.tif -o result.ome.tif")
    (result,) = rp.read_images("result.ome.tif")
    np.testing.assert_allclose(result.data, CELLS, atol=0.5)
    assert (result.axes, result.pixel_size_um) == ("ZYX", (0.25, 0.25))


def test_settings_from_a_saved_result_reproduce_the_counts():
    run_commands(
        "simulate cells.tif -o a.ome.tif --photons 1e4 --preset '16-bit sCMOS' --suggested-exposures",
        "simulate cells.tif -o b.ome.tif --settings a.ome.tif",
    )
    assert len(rp.load("a.ome.tif").instrument.detector.exposures) > 1
    np.testing.assert_array_equal(rp.load("a.ome.tif").counts, rp.load("b.ome.tif").counts)


@pytest.mark.parametrize("command", ["simulate", "dose"])
def test_settings_file_is_never_overwritten(command, capsys):
    run_commands("simulate cells.tif -o a.ome.tif --photons 10")
    assert main(shlex.split(f"{command} cells.tif --settings a.ome.tif -o a.ome.tif --overwrite")) == 2
    assert "never overwritten" in capsys.readouterr().err


def test_streaming_and_distributed_results_match_the_python_api(monkeypatch):
    def run_pipeline(name, extra_options=""):
        run_commands(f"simulate cells.tif -o {name}.zarr --photons 500 --seed 1 {extra_options}")
        run_commands(f"reconstruct {name}.zarr -o {name}-result.zarr {extra_options}")
        return rp.load(f"{name}-result.zarr").image

    expected = rp.reconstruct(rp.simulate(CELLS, rp.make_reference(CELLS.shape), photons=500, seed=1)).image
    monkeypatch.setattr(streaming, "MAX_EAGER_PIXELS", 0)
    monkeypatch.setattr("napari_refpr.simulation.simulator.CHUNK_PIXELS", 1500)
    np.testing.assert_allclose(run_pipeline("streamed"), expected, atol=1)
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        np.testing.assert_allclose(
            run_pipeline("distributed", f"--scheduler {cluster.scheduler_address}"), expected, atol=1
        )


def test_learn_compare_export_and_use_a_reference(capsys):
    run_commands(
        "learn cells.tif -o ref.ome.tif --steps 60 --layers 3 --levels 2", "compare cells.tif ref.ome.tif --layers 3"
    )
    default_psnr, learned_psnr = (float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[-2:])
    assert learned_psnr > default_psnr + 1
    run_commands(
        "reference ref.ome.tif -o ref.png --bits 1", "simulate cells.tif -o frames.ome.tif --reference ref.png"
    )
    np.testing.assert_array_equal(rp.load("frames.ome.tif").reference.image, rp.load("ref.ome.tif").image)


def test_reference_is_resized_only_with_the_resize_option(capsys):
    run_commands("reference --shape 16 16 -o ref.ome.tif")
    assert main(shlex.split("simulate cells.tif -o frames.ome.tif --reference ref.ome.tif")) == 2
    assert "--resize" in capsys.readouterr().err
    run_commands("simulate cells.tif -o frames.ome.tif --reference ref.ome.tif --resize")


def test_raw_frames_are_calibrated_and_reconstructed(rng):
    target = 0.2 + 0.6 * make_smooth_images(48, 48)
    reference = rp.make_reference((48, 48))
    rp.save(reference, "ref.ome.tif")
    tifffile.imwrite("dark.tif", np.full((96, 96), 100, np.uint16))
    tifffile.imwrite(
        "raw.tif",
        (100 + 3 * rng.poisson(1e4 * compute_diffraction_pattern(target + reference.image))).astype(np.uint32),
    )
    run_commands("reconstruct raw.tif --reference ref.ome.tif --dark dark.tif -o result.ome.tif")
    assert compute_psnr(rp.load("result.ome.tif").image, target) > 38
    run_commands(
        "reconstruct raw.tif --reference ref.ome.tif --dark dark.tif --settings result.ome.tif -o repeated.ome.tif"
    )
    original, repeated = (rp.load(f"{name}.ome.tif").provenance["calibration"] for name in ("result", "repeated"))
    assert repeated["gain"] == pytest.approx(original["gain"], rel=1e-9)
    assert main(shlex.split("average cells.tif --poses result.ome.tif -o a.ome.tif")) == 2


def test_exported_poses_reproduce_the_average():
    angles = np.arange(20.0)
    tifffile.imwrite("tiles.tif", make_posed_tiles(make_asymmetric_particle(), angles))
    run_commands(
        "average tiles.tif -o a.ome.tif --export-poses a.csv --plot a.png",
        "average tiles.tif -o b.ome.tif --poses a.csv",
    )
    assert compute_angular_error_deg(rp.read_poses("a.csv").angles, angles).max() < 0.3
    np.testing.assert_allclose(rp.load("b.ome.tif").image, rp.load("a.ome.tif").image, atol=1e-3)


def test_dose_writes_a_table_and_the_reconstructions(capsys):
    run_commands("dose cells.tif --doses 10,1e4 --draws 1 --table doses.csv -o doses.ome.tif")
    output = capsys.readouterr().out
    assert "Photons per pixel for 35 dB" in output
    assert "2 times the camera pixels" in output
    assert "unbiased limit" in Path("doses.csv").read_text("utf-8")
    assert rp.load("doses.ome.tif").data.shape == (2, 2, 24, 30)


def test_direct_recovers_the_target_of_a_pinhole_reference():
    run_commands(
        "reference --shape 24 30 --kind pinhole -o ref.ome.tif",
        "simulate cells.tif --reference ref.ome.tif -o frames.ome.tif",
        "direct frames.ome.tif -o field.ome.tif",
    )
    assert compute_psnr(rp.load("field.ome.tif").data, (CELLS - CELLS.min()) / np.ptp(CELLS)).min() > 50


def test_headless_demo_writes_a_result_and_a_figure():
    run_commands("demo --no-window")
    assert rp.load("refpr-demo/result.ome.tif").converged
    assert rp.read_images("refpr-demo/demo.png")[0].data.std() > 10


def test_unreliable_results_are_written_with_exit_status_3(capsys, rng):
    measurement = rp.simulate(CELLS[0], rp.make_reference(CELLS.shape))
    rp.save(rp.Measurement(measurement.counts, rp.make_reference(CELLS.shape, seed=1)), "frames.ome.tif")
    assert main(shlex.split("reconstruct frames.ome.tif -o result.ome.tif")) == 3
    assert "Not converged" in capsys.readouterr().err
    tifffile.imwrite("noise.tif", rng.normal(size=(60, 24, 24)))
    assert main(shlex.split("average noise.tif -o average.ome.tif")) == 3
    assert not rp.load("average.ome.tif").significant


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("simulate absent.tif -o a.ome.tif", "no file"),
        ("simulate cells.tif -o a.ome.tif --photons -5", "`photons` must be greater"),
        ("simulate cells.tif -o a.ome.tif --photons many", "`photons` must be a valid number"),
        ("simulate cells.tif -o cells.tif --overwrite", "never overwritten"),
        ("simulate cells.tif -o nowhere/a.ome.tif", "no directory"),
        ("simulate cells.tif -o a.jpg", "must end in"),
        ("simulate cells.tif", "--output"),
        ("reconstruct cells.tif -o a.ome.tif --blank cells.tif", "--blank is for raw frames and requires --reference"),
        ("reconstruct cells.tif -o a.ome.tif", "each side must be 32"),
        ("simulate cells.tif -o a.ome.tif --channel 1", "no channel 1"),
        ("average cells.tif -o a.ome.tif --poses cells.tif", "not saved by"),
        ("average cells.tif -o a.ome.tif --plot a.doc", "must end in"),
        ("learn cells.tif -o a.ome.tif --crop 99", "`crop` must fit"),
    ],
)
def test_invalid_input_prints_one_line_and_writes_nothing(command_line, message, capsys, working_directory):
    assert main(shlex.split(command_line)) == 2
    (error,) = capsys.readouterr().err.splitlines()
    assert message in error
    assert [path.name for path in working_directory.iterdir()] == ["cells.tif"]
    np.testing.assert_array_equal(tifffile.imread("cells.tif"), CELLS)


def test_help_imports_neither_torch_nor_qt():
    script = (
        "import sys; from napari_refpr.cli import main\n"
        f"assert not any(main([name, '--help']) for name in {list(refpr.commands)})\n"
        "assert not {'torch', 'qtpy', 'napari'} & set(sys.modules)"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert b"--photons" in process.stdout


def test_help_prints_to_a_cp1252_pipe():
    command = [sys.executable, "-c", "from napari_refpr.cli import main; main(['simulate', '--help'])"]
    process = subprocess.run(command, capture_output=True, check=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert b"--bench" in process.stdout


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_during_writing_prints_one_line_and_removes_partial_files(
    signal_number, monkeypatch, capsys, working_directory
):
    monkeypatch.setattr(
        "napari_refpr.io.ome_tiff.write", lambda path, *_: (path.touch(), signal.raise_signal(signal_number))
    )
    assert main(shlex.split("simulate cells.tif -o a.ome.tif")) == 128 + signal_number
    assert capsys.readouterr().err == "refpr: Interrupted.\n"
    assert [path.name for path in working_directory.iterdir()] == ["cells.tif"]


def test_multichannel_input_requires_a_channel_and_is_never_pooled(capsys):
    tifffile.imwrite("two.tif", np.stack([CELLS, CELLS[::-1] // 10], 1), imagej=True, metadata={"axes": "ZCYX"})
    run_commands("simulate two.tif -o frames.ome.tif --channel 1", "reconstruct frames.ome.tif -o result.ome.tif")
    np.testing.assert_allclose(rp.load("result.ome.tif").image, CELLS[::-1] // 10, atol=0.5)
    for command in ("learn two.tif -o a.ome.tif", "dose two.tif"):
        assert main(shlex.split(command)) == 2
        assert "channel" in capsys.readouterr().err


def test_hologram_geometry_and_distance_are_detected(capsys):
    run_commands(
        f"reconstruct {shlex.quote(rp.sample_path('in-line.tif'))} --wavelength-nm 532 -o a.ome.tif --figure a.png"
    )
    assert "An in-line hologram" in capsys.readouterr().out
    assert rp.load("a.ome.tif").hologram.distance_mm == pytest.approx(1, rel=0.02)


def test_dark_frame_of_hologram_series_gives_exit_status_3_with_layers():
    frame = np.asarray(rp.sample("off-axis").data, np.float32)
    tifffile.imwrite("dark.tif", np.full(frame.shape, 100, np.float32))
    for name, frames, expected_status in ("lit", [frame, frame], 0), ("shutter", [frame, 0 * frame], 3):
        tifffile.imwrite(f"{name}.tif", np.array(frames) + 100)
        assert (
            main(shlex.split(f"reconstruct {name}.tif --dark dark.tif --layers 1 -o {name}.ome.tif")) == expected_status
        )


def test_saved_calibration_applies_to_later_frames():
    target = 0.2 + 0.6 * make_smooth_images(2, 48, 48)
    design = rp.make_reference((48, 48))
    measurement = rp.simulate(target, design, photons=1e4, seed=0, bench={"brightness": 0.8})
    rp.save(design, "design.ome.tif")
    files = {
        "a": measurement.counts[0],
        "b": measurement.counts[1],
        "blank": measurement.blank,
        "flat": measurement.flat,
    }
    for name, frames in files.items():
        tifffile.imwrite(f"{name}.tif", frames)
    run_commands(
        "reconstruct a.tif --reference design.ome.tif --blank blank.tif --flat flat.tif -o a.ome.tif "
        "--save-calibration c.ome.tif",
        "reconstruct b.tif --reference c.ome.tif -o b.ome.tif",
    )
    assert compute_psnr(rp.load("b.ome.tif").image, target[1]) > 38


def test_tolerances_writes_one_row_per_error(capsys):
    run_commands("tolerances cells.tif --error brightness --seed 0 -o table.csv")
    assert "Reference attenuation" in capsys.readouterr().out
    assert len(Path("table.csv").read_text("utf-8").splitlines()) == 2


def test_particles_from_several_fields_are_pooled_and_exported(capsys):
    field = rp.sample("mixed-pores")
    rp.save(field[:, :320], "upper.ome.tif")
    rp.save(field[:, 320:], "lower.ome.tif")
    run_commands("average upper.ome.tif lower.ome.tif --diameter 32 -o a.ome.tif --figure a.svg --export-poses a.csv")
    assert [average.symmetry for average in rp.load("a.ome.tif").classes] == [8, 9]
    assert "50 nm" in Path("a.svg").read_text("utf-8")
    assert "class,radius_nm,ellipticity" in Path("a.csv").read_text("utf-8")
