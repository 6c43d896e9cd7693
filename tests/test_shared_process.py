"""Other libraries change settings of the whole process. Results and the cache must not follow."""

import os
import subprocess
import sys
from dataclasses import replace

import ase.io
import numpy as np
import pytest
import torch
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.backends import compiling
from nnp_uq.backends.kernels import NATIVE
from nnp_uq.calculators import AdaptiveCalculator, NNPCalculator
from nnp_uq.uncertainty import classifiers
from tests.runs import RELEASED
from tests.systems import TINY, cluster, data_set


@pytest.fixture(autouse=True, scope="module")
def kernels():
    compiling.build(NATIVE)


@pytest.fixture
def same_in_both_defaults(tmp_path, monkeypatch):
    """MACE makes float64 torch's default."""

    def compare(job):
        results = []
        for dtype in (torch.float64, torch.float32):
            (folder := tmp_path / str(dtype)).mkdir()
            monkeypatch.chdir(folder)
            ase.io.write("data.xyz", data_set(14))
            torch.set_default_dtype(dtype)
            try:
                results.append(job())
                assert torch.get_default_dtype() == dtype
            finally:
                torch.set_default_dtype(torch.float32)
        np.testing.assert_equal(*results)

    return compare


def prediction(model, backend):
    calculator = NNPCalculator(model, backend=backend)
    calculator.get_forces(cluster())
    return calculator.results


@pytest.mark.parametrize(
    ("estimator", "backend"),
    [
        *((each, "native") for each in ("counted", "ensemble", "dropout", "swag", "variational")),
        *((each, "eager") for each in ("counted", "evidential", "sngp")),
    ],
)
def test_training_and_selecting_ignore_the_default_dtype(same_in_both_defaults, estimator, backend):
    def job():
        settings = {"estimator": estimator, "members": 2, "architecture": TINY, "steps": 12}
        nnp_uq.train("data.xyz", "a.nnp", backend=backend, **settings)
        chosen = nnp_uq.select("a.nnp", "data.xyz", "chosen.xyz", count=3, backend=backend)
        return chosen, prediction("a.nnp", backend)

    same_in_both_defaults(job)


def test_learning_on_the_fly_ignores_the_default_dtype(same_in_both_defaults):
    def job():
        options = {"threshold": 0, "output": "a.nnp", "learning": {"steps": 5}}
        calculator = AdaptiveCalculator(None, EMT(), backend="native", **options)
        for seed in range(3):
            calculator.get_forces(cluster(seed))
        return prediction("a.nnp", "native")

    same_in_both_defaults(job)


@pytest.mark.parametrize("method", classifiers.HEADS)
def test_classifying_ignores_the_default_dtype(same_in_both_defaults, monkeypatch, method):
    monkeypatch.setattr(classifiers, "_STEPS", 10)

    def job():
        model = RELEASED / "v2/counted.nnp"
        nnp_uq.classify(model, "data.xyz", "out.xyz", examples="data.xyz", method=method)
        return ase.io.read("out.xyz").arrays["class_uncertainty"]

    same_in_both_defaults(job)


def test_a_kernel_that_one_job_compiles_is_announced_and_stays_its_own():
    job = (
        "import numpy as np; from nnp_uq.backends.native.weights import _gather;"
        "_gather(np.array([5, 7], 'i2'), np.array([1]), out := np.zeros(1, 'i2')); print(out)"
    )
    settings = {"NUMBA_CACHE_LOCATOR_CLASSES": "InTreeCacheLocator", "NUMBA_BOUNDSCHECK": "1"}
    done = subprocess.run(
        [sys.executable, "-c", job], env=os.environ | settings, capture_output=True, text=True
    )
    assert done.stdout == "[7]\n" and "for this job alone" in done.stderr
    assert NATIVE.is_whole()


def test_a_job_s_settings_of_numba_do_not_shape_the_shared_build(monkeypatch):
    monkeypatch.setenv("NUMBA_OPT", "0")
    usual = NATIVE.path
    assert "NUMBA_OPT" not in compiling._build_environment() and replace(NATIVE).path == usual
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")
    assert "NUMBA_CPU_NAME" in compiling._build_environment() and replace(NATIVE).path != usual


def test_without_numba_s_compiler_auto_takes_torch(monkeypatch):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")
    assert NNPCalculator(RELEASED / "v2/counted.nnp").backend != "native"


def test_a_script_without_logging_is_told_that_it_waits(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("NNP_UQ_CACHE", str(tmp_path))
    monkeypatch.setattr("sys.executable", "true")
    NATIVE.path.parent.mkdir()
    NATIVE.path.with_suffix(".lock").touch()
    with caplog.at_level("WARNING"):
        compiling.build(NATIVE)
    assert "Compiling the native kernels" in caplog.text and "Another job" in caplog.text
