"""A solver call that fails to allocate can be repeated."""

from unittest import mock

import numpy as np
import pytest
from synthetic_data import make_smooth_images

import napari_refpr as rp
from napari_refpr.priors.constraints import BoxConstraint
from napari_refpr.solver import eager
from napari_refpr.solver.goodness_of_fit import FarFieldConvergenceTest

REFERENCE = rp.make_reference((32, 32))


def run_to_end(solver):
    while not solver.done:
        solver.step()
    return solver.result()


@pytest.mark.parametrize(("owner", "method"), [(BoxConstraint, "project"), (FarFieldConvergenceTest, "evaluate_fit")])
def test_solver_resumes_after_failed_step_with_same_result(owner, method):
    measurement = rp.simulate(make_smooth_images(32, 32), REFERENCE, photons=1e3, seed=0)
    solver = rp.Solver(measurement)
    for _ in range(3):
        solver.step()
    with mock.patch.object(owner, method, side_effect=MemoryError), pytest.raises(rp.ResourceError):
        run_to_end(solver)
    result, expected = run_to_end(solver), rp.reconstruct(measurement)
    np.testing.assert_array_equal(result.residuals, expected.residuals)
    np.testing.assert_array_equal(result.image, expected.image)


def test_extension_that_fails_in_second_batch_extends_no_batch(monkeypatch):
    monkeypatch.setattr(eager, "get_batch_pixel_count", lambda _: 1)
    solver = rp.Solver(rp.simulate(make_smooth_images(2, 32, 32), REFERENCE), layers=2)
    run_to_end(solver)
    batch_solvers = [mock.Mock(done=False), MemoryError]
    with mock.patch.object(eager, "BatchSolver", side_effect=batch_solvers), pytest.raises(MemoryError):
        solver.extend(3)
    assert solver.done
    solver.extend(3)
    assert len(run_to_end(solver).residuals) == 1 + 2 + 3
