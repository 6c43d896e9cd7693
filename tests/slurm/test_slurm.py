"""On a real Slurm, which with-slurm.sh sets up."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ase.io
import pytest
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.errors import InputError
from nnp_uq.runs.folder import RunFolder
from tests import systems
from tests.runs import Witness, stored, wait_until

ROOT = Path(__file__).parents[2]
LOCAL = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def slurm(*command):
    return subprocess.check_output(command, text=True).split()


def jobs():
    return slurm("squeue", "--noheader", "--format=%i")


@pytest.fixture(autouse=True)
def empty_queue(tmp_path, monkeypatch):
    assert os.environ.get("OWN_NETWORK"), "run these tests with `make test-slurm`"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    ase.io.write("start.xyz", systems.cluster())
    yield
    slurm("scancel", "--partition=all")


def learn(reference, count=2, **options):
    options |= {"scheduler_options": {"host": "127.0.0.1"}, "worker_extra_args": LOCAL}
    cluster = {
        "queue_system": "slurm",
        "jobs": count,
        "cores": 1,
        "memory": "4GB",
        "options": options,
    }
    settings = {"rounds": 1, "batch": 3, "steps": 50, "walkers": 2, "learning": {"steps": 50}}
    return nnp_uq.learn(
        "run", structures="start.xyz", reference=reference, cluster=cluster, **settings
    )


def test_a_run_outlasts_its_jobs(emt_model_file):
    run = ["start.xyz", "-o", "run", "--model", emt_model_file, "--steps", "100000000"]
    run += ["--temperature", "100", "--timestep", "1", "--interval", "1000"]
    (job,) = slurm("sbatch", "--parsable", "--time=1", "-n1", ROOT / "workflows/slurm-md.sh", *run)
    folder = RunFolder("run")
    wait_until(lambda: folder.read_summary().get("status") == "paused")
    paused = folder.read_summary()["steps"]
    wait_until(lambda: folder.read_summary()["steps"] > paused, seconds=300)
    assert "Restarts=1" in slurm("scontrol", "show", "job", job)
    steps = [record.step for record in folder.records(paused + 1)]
    assert steps == list(range(paused + 2))


def test_rejected_jobs_end_learning_with_the_queues_words():
    with pytest.raises(InputError, match=r"rejected 2 of 2 jobs.*invalid partition"):
        learn("emt", queue="none")


def test_a_cancelled_workers_label_goes_to_the_other(tmp_path):
    witness = Witness(tmp_path, seconds=2)
    with ThreadPoolExecutor(1) as pool:
        learning = pool.submit(learn, witness.reference)
        wait_until(lambda: len({e["pid"] for e in witness.events("began")}) > 1 or learning.done())
        slurm("scancel", jobs()[0])
        learning.result()
    labels = stored(Path("run/labels.db"))
    assert nnp_uq.inspect("run")["rounds"][-1]["number"] == 1
    assert len(labels) == len(set(labels)) and set(witness.geometries("began")) == set(labels)
    wait_until(lambda: not jobs(), seconds=30)


def test_a_time_limit_ends_learning_and_loses_no_label(tmp_path):
    with pytest.raises(OSError, match="all batch jobs have ended"):
        learn(Witness(tmp_path, seconds=15).reference, 1, walltime="00:01:00")
    assert (before := stored(Path("run/labels.db")))
    learn(Witness(tmp_path).reference)
    assert stored(Path("run/labels.db"))[: len(before)] == before
    assert nnp_uq.inspect("run")["rounds"][-1]["number"] == 1


@pytest.mark.parametrize("job", ["script", "worker"])
def test_a_reference_can_start_its_ranks(job, monkeypatch):
    """It needs `mpirun`, as `make test-external` installs it."""
    monkeypatch.setenv("PATH", f"{os.environ['PATH']}:{ROOT / '.external/bin'}")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
    monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")
    Path("ranks.yaml").write_text(f"calculator: {__name__}.OnTwoRanks")
    if job == "script":
        run = ["start.xyz", "-o", "run", "--reference", "ranks.yaml", "--steps", "1"]
        run += ["--temperature", "100", "--timestep", "1"]
        slurm("sbatch", ROOT / "workflows/slurm-md.sh", *run)
        wait_until(lambda: stored(Path("run/labels.db")) or not jobs())
    else:
        Path("run").mkdir()
        options = {"scheduler_options": {"host": "127.0.0.1"}, "worker_extra_args": LOCAL}
        cluster = {"queue_system": "slurm", "jobs": 1, "cores": 2, "memory": "4GB"}
        cluster["options"] = options
        nnp_uq.label("start.xyz", "run/labels.db", "ranks.yaml", cluster=cluster)
    assert stored(Path("run/labels.db"))


class OnTwoRanks(EMT):
    def calculate(self, *arguments):
        subprocess.run(["mpirun", "-np", "2", "--bind-to", "none", "true"], check=True)
        super().calculate(*arguments)
