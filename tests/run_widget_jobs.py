"""Run jobs in a new napari window with OpenGL. Usage: run_widget_jobs.py [--torch-first] JOB ..."""

import faulthandler
import sys

import napari
import numpy as np


def run_job(window, name):
    from widget_jobs import JOBS

    widget, start = JOBS[name](window)
    start()
    assert widget.runner.is_busy, f"{name} did not start"
    window.wait_for_jobs()
    assert not window.errors, f"{name} failed: {window.errors}"
    window.layers.clear()


def learn_with_custom_operators():
    """As from napari's console."""
    import napari_refpr as rp

    rng = np.random.default_rng(0)
    rp.learn_reference(rng.random((4, 4, 4)), operators=tuple(rng.normal(size=(2, 64, 16))), steps=2, layers=2)


def main(arguments):
    faulthandler.enable()
    if "--torch-first" in arguments:
        arguments.remove("--torch-first")
        import torch  # noqa: F401

    is_torch_first = "torch" in sys.modules
    viewer = napari.Viewer()
    viewer.add_image(np.eye(8))
    assert viewer.screenshot(flash=False)[..., :3].max() == 255, "OpenGL drew nothing"
    viewer.layers.clear()
    from window import Window

    assert ("torch" in sys.modules) == is_torch_first
    window = Window(viewer, setattr)
    for name in arguments:
        if name == "console":
            learn_with_custom_operators()
        else:
            run_job(window, name)
        # torch._dynamo imports triton where that is installed, so this also fails on machines that would not crash.
        assert not {"triton", "torch._dynamo"} & set(sys.modules), f"{name} imported triton or torch._dynamo"
        print("finished", name)
    viewer.close()


if __name__ == "__main__":
    main(sys.argv[1:])
