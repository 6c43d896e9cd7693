import json
import os
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import ase.io
import psutil
import pytest

import nnp_uq
from nnp_uq.data.store import fingerprint
from nnp_uq.errors import InputError
from tests.runs import Witness, stored, wait_until
from tests.systems import CountingEMT, TroubledEMT, cluster

ROOT = Path(__file__).parents[1]


def write_pool(folder, count, orders=()):
    pool = [cluster(seed) for seed in range(count)]
    for atoms, order in zip(pool, orders, strict=False):
        atoms.set_tags(order)
    ase.io.write(folder / "pool.xyz", pool)
    return folder / "pool.xyz"


def start(*arguments, cwd, module="nnp_uq"):
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return subprocess.Popen(command, cwd=cwd, env=os.environ | {"PYTHONPATH": str(ROOT)})


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_failed_hung_and_crashed_labels_are_skipped(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "5")
    witness = Witness(tmp_path)
    pool = write_pool(tmp_path, 7, [0, TroubledEMT.FAIL, TroubledEMT.HANG, TroubledEMT.CRASH])
    result = nnp_uq.label(pool, "l.db", str(witness.reference), workers=2, label_minutes=0.15)
    assert result.computed == 4 and sorted(stored(result.store)) == sorted(witness.geometries())
    assert "no licence" in result.failed[1] and "hang" in result.failed[2]
    assert "died" in result.failed[3]
    calls = witness.events("began")
    assert {call["threads"] for call in calls} == {"2"}
    assert len({call["folder"] for call in calls}) == len(calls)
    assert all(is_gone(call["pid"]) for call in calls)


def test_a_frame_given_twice_is_computed_once_and_written_in_order(tmp_path):
    pool = [cluster(seed) for seed in (0, 1, 0, 2)]
    ase.io.write(tmp_path / "pool.xyz", pool)
    result = nnp_uq.label(tmp_path / "pool.xyz", tmp_path / "out.xyz", CountingEMT())
    assert (result.computed, result.reused) == (3, 1)
    written, given = (ase.io.read(tmp_path / name, ":") for name in ("out.xyz", "pool.xyz"))
    assert list(map(fingerprint, written)) == list(map(fingerprint, given))


@pytest.mark.parametrize(
    ("reference", "settings", "message"),
    [
        ("emt", {"workers": 2, "scheduler": "tcp://127.0.0.1:1"}, "one of"),
        ("emt", {"worker": 2}, "did you mean 'workers'"),
        ("emt", {"cluster": ROOT / "workflows/slurm-cluster.yaml"}, "no sbatch"),
        (CountingEMT(), {"workers": 2}, "name or file"),
    ],
)
def test_bad_executors_are_refused(tmp_path, monkeypatch, reference, settings, message):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=message):
        nnp_uq.label(write_pool(tmp_path, 1), tmp_path / "l.db", reference, **settings)
    assert not (tmp_path / "l.db").exists()


@pytest.fixture
def scheduler(tmp_path):
    """The address of a real scheduler with two workers, as the docs start them."""
    local, file = ["--host", "127.0.0.1", "--no-dashboard"], tmp_path / "scheduler.json"
    local += ["--dashboard-address", "127.0.0.1:0", "--scheduler-file", file]
    processes = [start("scheduler", "--port", 0, *local, cwd=tmp_path, module="dask")]
    try:
        for _ in range(2):
            worker = ["worker", "--nthreads", 1, "--no-nanny", *local]
            processes.append(start(*worker, cwd=tmp_path, module="dask"))
        wait_until(lambda: file.exists() and file.read_text().endswith("}"))
        yield json.loads(file.read_text())["address"]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.mark.slow
def test_killing_a_worker_mid_label_loses_and_repeats_none(tmp_path, scheduler):
    witness, pool = Witness(tmp_path, seconds=2.0), write_pool(tmp_path, 5)
    flags = ["--reference", witness.reference, "--scheduler", scheduler]
    driver = start("label", pool, "-o", "l.db", *flags, cwd=tmp_path)
    wait_until(lambda: len(witness.events("began")) >= 3)
    time.sleep(0.5)  # Its last result is then no longer on the way.
    wait_until(lambda: len(stored(tmp_path / "l.db")) == len(witness.geometries()))
    victim = witness.events("began")[-1]
    os.kill(victim["parent"], signal.SIGKILL)
    assert driver.wait(180) == 0
    expected = sorted(map(fingerprint, ase.io.read(pool, ":")))
    assert sorted(stored(tmp_path / "l.db")) == sorted(witness.geometries()) == expected
    assert witness.geometries("began").count(victim["geometry"]) == 2
    assert is_gone(victim["pid"])


@pytest.mark.slow
def test_killing_the_driver_mid_round_loses_and_repeats_none(tmp_path, scheduler, emt_model_file):
    witness, labels = Witness(tmp_path, seconds=0.7), tmp_path / "run/labels.db"
    settings = {"structures": [str(write_pool(tmp_path, 1))], "model": str(emt_model_file)}
    settings |= {"reference": str(witness.reference), "scheduler": scheduler, "temperatures": 900}
    settings |= {"rounds": 1, "batch": 8, "steps": 30, "walkers": 1, "learning": {"steps": 5}}
    (tmp_path / "learn.yaml").write_text(json.dumps(settings))
    driver = start("learn", "--config", "learn.yaml", "-o", "run", cwd=tmp_path)
    wait_until(lambda: len(stored(labels)) >= 2)
    driver.kill()
    driver.wait()
    before = stored(labels)
    assert len(before) < 8
    wait_until(lambda: len(witness.geometries()) == 8)  # The scheduler keeps them for the resume.
    summary = nnp_uq.learn(tmp_path / "run", **settings)
    assert stored(labels)[: len(before)] == before
    assert sorted(stored(labels)) == sorted(witness.geometries("began"))
    assert [each.labels for each in summary.rounds] == [8]


def test_local_workers_die_with_their_driver(tmp_path):
    witness, pool = Witness(tmp_path), write_pool(tmp_path, 1, [TroubledEMT.HANG])
    driver = start("label", pool, "-o", "l.db", "--reference", witness.reference, cwd=tmp_path)
    wait_until(lambda: witness.events("began"))
    family = [psutil.Process(pid) for pid in (driver.pid, witness.events("began")[0]["pid"])]
    assert not any(process.net_connections("inet") for process in family)
    driver.kill()
    driver.wait()
    wait_until(lambda: is_gone(family[1].pid), seconds=20)


def stand_in_cluster(tmp_path, monkeypatch, **scripts):
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/bash\n{script}\n")
        (tmp_path / name).chmod(stat.S_IRWXU)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    local = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    options = {"scheduler_options": {"host": "127.0.0.1"}, "worker_extra_args": local}
    return {"queue_system": "slurm", "jobs": 1, "cores": 3, "memory": "4GB", "options": options}


def test_a_job_that_is_rejected_ends_the_command(tmp_path, monkeypatch):
    sbatch = "echo x >>tries; echo 'sbatch: error: Invalid account' >&2; exit 1"
    cluster = stand_in_cluster(tmp_path, monkeypatch, sbatch=sbatch) | {"jobs": 2, "tasks": 3}
    with pytest.raises(InputError, match="rejected 2 of 2 jobs: sbatch: error: Invalid account"):
        nnp_uq.label(write_pool(tmp_path, 1), "l.db", "emt", cluster=cluster)
    assert (tmp_path / "tries").read_text().count("x") == 2


def test_jobs_that_end_with_work_left_end_the_command(tmp_path, monkeypatch):
    squeue = "if [ -e asked ]; then touch asked-again; else touch asked; echo 7; fi"
    cluster = stand_in_cluster(tmp_path, monkeypatch, sbatch="echo 7", scancel="", squeue=squeue)
    monkeypatch.setattr("nnp_uq.executors.cluster._POLL_SECONDS", 0.1)
    with pytest.raises(OSError, match="all batch jobs have ended"):
        nnp_uq.label(write_pool(tmp_path, 1), "l.db", "emt", cluster=cluster)
    assert (tmp_path / "asked-again").exists()


def test_batch_jobs_are_submitted_and_cancelled(tmp_path, monkeypatch):
    """Stand-ins run the job's own script here."""
    sbatch = 'cp "$1" job.sh; setsid bash job.sh >job.log 2>&1 & echo $! | tee job.id'
    cluster = stand_in_cluster(tmp_path, monkeypatch, sbatch=sbatch, scancel='kill -9 -- "-$1"')
    witness = Witness(tmp_path)
    result = nnp_uq.label(write_pool(tmp_path, 2), "l.db", witness.reference, cluster=cluster)
    assert result.computed == 2 and {e["threads"] for e in witness.events("ended")} == {"3"}
    job = (tmp_path / "job.sh").read_text()
    assert "--ntasks=3" in job and "tls://127.0.0.1" in job
    wait_until(lambda: is_gone(int((tmp_path / "job.id").read_text())), seconds=20)
