import numpy as np
import pytest
from synthetic_data import make_smooth_images
from torch.overrides import TorchFunctionMode

import napari_refpr as rp
from napari_refpr.schema.solver import SolverSettings
from napari_refpr.solver import eager, history
from napari_refpr.solver.eager import EagerSolver

TARGETS = make_smooth_images(3, 32, 32)
REFERENCE = rp.make_reference((32, 32))
MEASUREMENT = rp.simulate(TARGETS, REFERENCE)


class HostReadCounter(TorchFunctionMode):
    """Counts the operations that would synchronize with a GPU."""

    read_count = 0

    def __torch_function__(self, function, types, args=(), kwargs=None):
        names = "cpu", "numpy", "item", "tolist", "nonzero", "__bool__", "__float__", "__int__", "__array__"
        self.read_count += getattr(function, "__name__", "") in names
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize(
    "settings",
    [{}, {"specimen": "phase"}, {"bench": {"drift": 1}}, {"hologram": "in-line"}, {"hologram": "off-axis"}],
    ids=str,
)
def test_iterations_do_not_read_from_device(settings):
    measurement = rp.simulate(TARGETS[0], REFERENCE, photons=1e4, seed=0, **settings)
    read_counts = []
    for iteration_count in (60, 60, 80):  # the first run fills the caches
        with HostReadCounter() as counter:
            rp.reconstruct(measurement, layers=iteration_count)
        read_counts.append(counter.read_count)
    assert 0 < read_counts[1] == read_counts[2]


def test_history_matches_result_across_batches(monkeypatch):
    monkeypatch.setattr(eager, "get_batch_pixel_count", lambda _: 2 * 64 * 64)
    solver = EagerSolver(MEASUREMENT, SolverSettings(layers=5, keep_layers=True))
    solver.initialize_plane(2)
    assert solver.history.get_iterate(0, plane=0) is None
    assert solver.history.get_stored_iterations(2) == [0]
    solver.advance_to()
    result = solver.get_result()
    for plane in range(3):
        np.testing.assert_array_equal(solver.history.get_residuals(plane), result.residuals[:, plane])
        np.testing.assert_array_equal(solver.history.get_iterate(3, plane)[1][0], result.stack[3, plane])


def test_history_stays_within_budget(monkeypatch):
    monkeypatch.setattr(history, "MAX_BUDGET_BYTES", 40 * TARGETS.size * 4)
    solver = EagerSolver(MEASUREMENT, SolverSettings(layers=301), retention="budget")
    solver.advance_to()
    stored = solver.history.get_stored_iterations(0)
    assert solver.history.is_subsampled
    assert len(stored) <= 40
    assert stored[:17] == list(range(17))
    assert stored[-1] == 301
    assert solver.history.get_iterate(stored[-2] - 1, 0)[0] == stored[-3]


def test_default_retention_stores_only_latest_iterate():
    solver = EagerSolver(MEASUREMENT, SolverSettings(layers=20))
    solver.advance_to()
    assert solver.history.get_stored_iterations(0) == [20]


def test_diagnostics_match_numpy():
    solver = EagerSolver(MEASUREMENT, SolverSettings(layers=3, keep_layers=True))
    solver.advance_to()
    wave = np.fft.fft2(solver.get_result().stack[2, 1] + REFERENCE.image, (64, 64), norm="ortho")
    residual = np.fft.ifftshift(MEASUREMENT.counts[1]) ** 0.5 - abs(wave)
    gradient = -np.fft.ifft2(residual * wave / abs(wave), norm="ortho").real[:32, :32]
    diagnostics = solver.compute_diagnostics(iteration=2, plane=1)
    np.testing.assert_allclose(diagnostics.residual, np.fft.fftshift(residual), atol=1e-4)
    np.testing.assert_allclose(diagnostics.gradient, gradient, atol=1e-4)
