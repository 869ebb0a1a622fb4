"""Public functions list their keywords for help() and mypy, with the same defaults as their settings classes."""

import inspect

import pytest

import napari_refpr as rp
from napari_refpr.schema import averaging, calibration, cells, hologram, reference_settings, simulation
from napari_refpr.schema.solver import SolverSettings

SETTINGS_CLASSES = {
    rp.simulate: simulation.SimulationSettings,
    rp.suggest_exposures: simulation.SimulationSettings,
    rp.reconstruct: SolverSettings,
    rp.Solver: SolverSettings,
    rp.from_frames: calibration.CalibrationSettings,
    rp.from_hologram: hologram.HologramSettings,
    rp.reconstruct_direct: hologram.DirectSettings,
    rp.segment_cells: cells.SegmentationSettings,
    rp.measure_cells: cells.DryMassSettings,
    rp.make_reference: reference_settings.ReferenceSettings,
    rp.learn_reference: reference_settings.LearningSettings,
    rp.plan_dose: simulation.DoseSettings,
    rp.average_tiles: averaging.AverageSettings,
    rp.synchronize: averaging.SynchronizationSettings,
}


def get_defaults(function):
    return {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}


@pytest.mark.parametrize("function", SETTINGS_CLASSES, ids=lambda function: function.__name__)
def test_every_setting_is_a_keyword_with_the_same_default(function):
    settings_class = SETTINGS_CLASSES[function]
    assert set(settings_class.model_fields) <= set(get_defaults(function))
    assert settings_class.from_keywords(get_defaults(function)) == settings_class()


@pytest.mark.parametrize("function", [rp.plan_dose, rp.tolerances, rp.compare_references])
def test_planning_simulates_with_the_same_defaults(function):
    keywords = {name: value for name, value in get_defaults(function).items() if value is not None}
    assert simulation.SimulationSettings.from_keywords(keywords) == simulation.SimulationSettings()


def test_no_public_function_has_variadic_keywords():
    functions = [getattr(rp, name) for name in rp.__all__ if inspect.isfunction(getattr(rp, name))]
    parameters = [parameter for function in functions for parameter in inspect.signature(function).parameters.values()]
    assert [parameter for parameter in parameters if parameter.kind is parameter.VAR_KEYWORD] == []
