import os

# Test workers share the cores; threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import subprocess
import sys

import ase.io
import pytest
from hypothesis import settings

import nnp_uq
from tests.systems import data_set

settings.register_profile("quick", max_examples=20, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "alloy.xyz"
    ase.io.write(path, data_set(120))
    return path


@pytest.fixture(scope="session")
def unseen_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "unseen.xyz"
    ase.io.write(path, data_set(60, first_seed=1000))
    return path


@pytest.fixture(scope="session")
def model_file(tmp_path_factory, data_file):
    """The default architecture, briefly trained on copper-gold crystals and clusters."""
    path = tmp_path_factory.mktemp("model") / "alloy.nnp"
    nnp_uq.train(data_file, path, steps=500, batch_atoms=24, backend="compiled")
    return path


@pytest.fixture
def cli(tmp_path):
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "nnp_uq", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run
