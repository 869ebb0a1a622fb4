from dataclasses import replace

import dask.array
import numpy as np
import pytest
from synthetic_data import compute_psnr, make_smooth_images, make_textured_shapes

import napari_refpr as rp
from napari_refpr.schema.solver import SolverSettings
from napari_refpr.schema.value_map import ValueMap
from napari_refpr.solver.api import make_solver
from napari_refpr.solver.lazy import replay_run

REFERENCE = rp.make_reference((33, 40))
EAGER = rp.simulate(100 * make_smooth_images(2, 3, 33, 40), REFERENCE, photons=300, seed=0)
LAZY = replace(EAGER, counts=dask.array.from_array(EAGER.counts, chunks=(1, 2, 20, 80)))


@pytest.fixture(autouse=True)
def four_plane_blocks(monkeypatch):
    monkeypatch.setattr("napari_refpr.solver.lazy.BLOCK_PIXEL_COUNT", 4 * 66 * 80)


def assert_same(lazy, eager):
    layers = len(eager.residuals)
    np.testing.assert_allclose(lazy.image, eager.image, atol=0.01)
    np.testing.assert_array_equal(lazy.statuses, eager.statuses)
    np.testing.assert_allclose(lazy.residuals[:layers], eager.residuals, 1e-3)
    if eager.stack is not None:
        np.testing.assert_allclose(lazy.stack[:layers], eager.stack, atol=0.01)
        np.testing.assert_allclose(lazy.stack[-1], eager.image, atol=0.01)
    if eager.uncertainty is not None:
        np.testing.assert_allclose(lazy.uncertainty, eager.uncertainty, 1e-2)


@pytest.mark.parametrize(
    "settings",
    [{"keep_layers": True, "uncertainty": True}, {"layers": 0}, {"layers": 20, "method": "paper", "keep_layers": True}],
)
def test_dask_and_numpy_agree(settings):
    lazy, eager = (rp.reconstruct(measurement, **settings) for measurement in (LAZY, EAGER))
    assert_same(lazy, eager)
    assert lazy.summary() == eager.summary()


def test_lazy_result_reads_only_requested_blocks():
    reads = []

    def read_block(block):
        reads.append(block.size)
        return block

    instrumented = replace(LAZY, counts=LAZY.counts.map_blocks(read_block, meta=EAGER.counts[:0]))
    result = rp.reconstruct(instrumented, keep_layers=True, uncertainty=True)
    for array in (result.image, result.stack, result.uncertainty, result.amplitude, result.phase, result.converged):
        assert isinstance(array, dask.array.Array)
    assert not any(reads)
    result.image[0, 0].compute()
    assert 0 < sum(reads) < EAGER.counts.size


def test_padding_iterations_are_broadcast_views():
    stack = rp.reconstruct(
        replace(LAZY, counts=LAZY.counts[0]).replace_instrument(value_map=ValueMap()), keep_layers=True
    ).stack
    first, *_, last = dask.compute(*stack.to_delayed().ravel())
    assert len(stack) > 1000
    assert len(first) < 20
    assert last.strides[0] == 0


@pytest.mark.parametrize("layers", [None, 6])
@pytest.mark.parametrize("steps", [3, None])
def test_lazy_and_eager_solvers_agree_after_steps_and_extensions(layers, steps):
    solvers = lazy, eager = [
        make_solver(measurement, SolverSettings(layers=layers, keep_layers=True)) for measurement in (LAZY, EAGER)
    ]
    for solver in solvers:
        solver.advance_to(steps)
        solver.extend_run(4)
        solver.advance_to(solver.iteration_count + 1)
        assert not solver.done
        solver.advance_to()
        solver.extend_run(2)
        while not solver.done:
            solver.advance_to(solver.iteration_count + 1)
    assert lazy.iteration_count == eager.iteration_count
    assert lazy.get_result().stack.shape == eager.get_result().stack.shape
    assert_same(lazy.get_result(), eager.get_result())


def test_replay_finishes_slower_planes_before_extension():
    targets = np.concatenate([np.full((1, 32, 32), 0.5), make_textured_shapes(3, 32)])
    whole = rp.simulate(targets, rp.make_reference((32, 32)))
    solver = make_solver(whole.select_planes(slice(0, 1)), SolverSettings())
    solver.advance_to()
    solver.extend_run(2)
    solver.advance_to()
    assert compute_psnr(replay_run(solver, whole).image, targets).min() > 90
