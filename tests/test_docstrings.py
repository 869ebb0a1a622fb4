"""Every public function documents its parameters and has an example, and every example runs."""

import doctest
import inspect
import re

import numpy as np
import pytest
import torch

import napari_refpr as rp

FUNCTION_NAMES = [name for name in rp.__all__ if inspect.isfunction(getattr(rp, name))]


def list_documented_parameters(docstring):
    """Return the names in the NumPy-style Parameters section, where one entry may list several."""
    section = re.search(r"^Parameters\n-+\n(.*?)(?=^\w[\w ]*\n-+\n|\Z)", docstring, re.MULTILINE | re.DOTALL)
    entries = re.findall(r"^(\w+(?:,\s+\w+)*)", section[1], re.MULTILINE) if section else []
    return [name for entry in entries for name in re.findall(r"\w+", entry)]


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_function_documents_exactly_its_parameters(name):
    function = getattr(rp, name)
    documented_parameters = list_documented_parameters(inspect.getdoc(function) or "")
    assert set(documented_parameters) == set(inspect.signature(function).parameters)


@pytest.mark.parametrize("name", rp.__all__)
def test_public_name_has_an_example(name):
    assert doctest.DocTestParser().get_examples(getattr(rp, name).__doc__ or "")


@pytest.mark.filterwarnings("ignore::napari_refpr.NotConvergedWarning")
@pytest.mark.parametrize("name", rp.__all__)
def test_examples_print_their_documented_output(name, tmp_path_factory, monkeypatch):
    namespace = {"np": np, "torch": torch} | {public_name: getattr(rp, public_name) for public_name in rp.__all__}
    runner = doctest.DocTestRunner(verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    failure_reports = []
    for test in doctest.DocTestFinder().find(getattr(rp, name), name, globs=namespace):
        monkeypatch.chdir(tmp_path_factory.mktemp(name))
        runner.run(test, out=failure_reports.append)
    assert not failure_reports, "".join(failure_reports)
