import os

# Test workers share the cores; threads that spin while they wait would starve each other.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import logging
import signal
import subprocess
import sys
from dataclasses import replace

import ase.io
import pytest
from ase.calculators.emt import EMT
from hypothesis import settings

import nnp_uq
from nnp_uq.calculators import AdaptiveCalculator
from nnp_uq.cli.app import main
from nnp_uq.model.file import load_model, save_model
from nnp_uq.reference.levels import level_of
from tests.browser import chromium, opened
from tests.inputs.rigid_ions import RigidIons
from tests.models import with_charges
from tests.systems import CountingEMT, cluster, data_set, labelled, salt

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
    nnp_uq.precompile()
    nnp_uq.train(data_file, path, steps=500, batch_atoms=24)
    return path


@pytest.fixture(scope="session")
def emt_model_file(model_file):
    """The same model, with a record of its level of theory."""
    path = model_file.with_name("emt.nnp")
    save_model(replace(load_model(model_file), level=level_of(EMT(), cluster())), path)
    return path


@pytest.fixture(scope="session")
def charged_model_file(model_file):
    """The same model, with a made-up Coulomb term."""
    save_model(with_charges(load_model(model_file)), path := model_file.with_name("charged.nnp"))
    return path


@pytest.fixture(scope="session")
def salt_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("salt") / "salt.xyz"
    ase.io.write(path, [labelled(salt(seed), RigidIons()) for seed in range(90)])
    return path


@pytest.fixture(scope="session")
def salt_model_file(salt_file):
    nnp_uq.train(salt_file, path := salt_file.with_suffix(".nnp"), steps=300, batch_atoms=24)
    return path


@pytest.fixture(scope="module")
def browser():
    with chromium() as program:
        yield program


@pytest.fixture
def report_of(browser, tmp_path):
    def open_page(source, name="page", **options):
        return opened(browser, nnp_uq.report(source, tmp_path / f"{name}.html", **options))

    return open_page


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """The command in this process, which saves its imports."""
    logger = logging.getLogger("nnp_uq")

    def run(*arguments, status=0):
        level, on_kill = logger.level, signal.getsignal(signal.SIGTERM)
        capfd.readouterr()
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as ended:
            patch.chdir(tmp_path)
            patch.setattr(sys, "argv", ["nnp-uq", *map(str, arguments)])
            patch.setattr(logger, "handlers", [])
            main()
        logger.setLevel(level)
        signal.signal(signal.SIGTERM, on_kill)
        printed = "".join(capfd.readouterr())
        assert (ended.value.code or 0) == status, printed
        return printed

    return run


@pytest.fixture
def cli_process(tmp_path):
    def run(*arguments, status=0):
        command = [sys.executable, "-m", "nnp_uq", *map(str, arguments)]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return run


@pytest.fixture
def md(emt_model_file, tmp_path):
    ase.io.write(tmp_path / "start.xyz", cluster(spread=0.03))

    def run(name="run", **settings):
        defaults = {"structure": tmp_path / "start.xyz", "model": emt_model_file}
        defaults |= {"steps": 40, "temperature": 300, "timestep": 4, "interval": 5}
        defaults["backend"] = "native"
        return nnp_uq.run_md(tmp_path / name, **defaults | settings)

    return run


@pytest.fixture
def adaptive(emt_model_file, tmp_path):
    def make(model=emt_model_file, reference=None, **options):
        defaults = {"threshold": 0.1, "labels": tmp_path / "labels.db", "learning": {"steps": 60}}
        return AdaptiveCalculator(model, reference or CountingEMT(), **defaults | options)

    return make
