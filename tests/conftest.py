import sys

import numpy as np
import pytest
from hypothesis import settings

# torch.optim imports triton if it can, which is a segmentation fault once a widget test has loaded Mesa.
sys.modules.setdefault("triton", None)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=15, database=None)
settings.load_profile("seeded")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path
