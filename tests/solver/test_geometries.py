import pytest
from synthetic_data import make_cell_phantom

import napari_refpr as rp
from napari_refpr.schema.solver import SolverSettings
from napari_refpr.solver.geometries import build_problem


@pytest.mark.parametrize("hologram", ["in-line", "off-axis"])
def test_initial_wave_is_forward_transform_of_initial_image(hologram):
    measurement = rp.simulate(1 - 0.5 * make_cell_phantom(64, [(30, 34)], 8), hologram=hologram, photons=1e4, seed=0)
    problem = build_problem(measurement.instrument, SolverSettings())
    (attempt,) = problem.restart_policy.plan_attempts(None)
    state = problem.initializer.initialize_state(problem.make_objective(measurement.frames), attempt, None)
    assert (state.wave - problem.operator.forward(state.image)).abs().max() < 1e-5
