import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import napari_refpr as rp
from napari_refpr.calibration.bench_model import PARAMETER_GROUPS, BenchModel
from napari_refpr.calibration.fitting import project_onto_bounds
from napari_refpr.calibration.linearization import Linearization
from napari_refpr.calibration.observation import Observation
from napari_refpr.calibration.pixel_sample import PixelSample
from napari_refpr.schema.optics import Alignment


def test_undetermined_parameter_does_not_shorten_step_of_other_parameters():
    optimum = np.array([0.5, 1e6])
    information = np.diag([1e8, 1e-12])
    solution = project_onto_bounds(optimum, information, -np.ones(2), np.ones(2), np.ones(2, bool))
    np.testing.assert_allclose(solution, [0.5, 1])


@given(seed=st.integers(0, 10**6))
def test_bounded_solution_satisfies_karush_kuhn_tucker_conditions(seed):
    rng = np.random.default_rng(seed)
    jacobian = rng.normal(size=(20, 6)) * 10 ** rng.uniform(-2, 2, 6)
    information = jacobian.T @ jacobian
    optimum = rng.normal(0, 2, 6)
    is_free = np.arange(6) < 4
    solution = project_onto_bounds(optimum, information, -np.ones(6), np.ones(6), is_free)

    np.testing.assert_array_equal(solution[~is_free], optimum[~is_free].clip(-1, 1))
    gradient_step = information @ (solution - optimum) / information.diagonal()
    np.testing.assert_allclose((solution - gradient_step).clip(-1, 1)[is_free], solution[is_free], atol=1e-6)


def test_sampled_derivatives_match_central_differences_of_entire_frames(rng):
    shape = (150, 170)
    alignment = Alignment(centre=(73.3, 88.6), period=(141, 163), defocus=0.4)
    model = BenchModel.from_alignment(rp.make_reference((70, 80)), shape, alignment)
    model = model.replace_parameters(
        interference=(0.6, -0.5),
        **{name: rng.uniform(0.1, 0.2, group.size) for name, group in list(PARAMETER_GROUPS.items())[3:]},
    )
    observations = [
        Observation(np.zeros(shape), target=None),
        Observation(np.zeros(shape), rng.random((70, 80)), interference_group="interference"),
    ]
    sample = PixelSample.from_band(shape, np.array(alignment.centre), np.array(alignment.period) / 2)
    linearization = Linearization(model, observations, sample)
    assert len(sample.blocks) > 1
    for name, values in model.parameters.items():
        direction = rng.normal(size=len(values))
        above, below = (
            model.replace_parameters(**{name: values + step * direction}).predict_frames(observations)
            for step in (1e-5, -1e-5)
        )
        expected = sample.gather_values(above - below) / 2e-5
        actual = np.tensordot(direction, linearization.compute_derivatives(name), 1)
        np.testing.assert_allclose(actual, expected, rtol=1e-3, atol=1e-2 * np.median(abs(expected[1])), err_msg=name)


def test_pixel_sample_has_distinct_pixels_and_includes_the_axes_and_the_center():
    sample = PixelSample.from_band((600, 800), np.array([280, 410]), np.array([250, 350]))
    indices = sample.gather_values(np.arange(600 * 800).reshape(600, 800))
    counts = np.bincount(indices, minlength=600 * 800).reshape(600, 800)
    assert counts.max() == 1
    assert counts[279:282, 61:760].all()
    assert counts[31:530, 409:412].all()
    assert counts[265:296, 395:426].all()
    assert counts.sum() == counts[31:530, 61:760].sum() < 25_000
