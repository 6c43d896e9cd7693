import errno
import os
import resource
import signal
import subprocess
import time
from pathlib import Path

import ase.io
import psutil
import pytest

import nnp_uq
from nnp_uq import allocation
from nnp_uq.data.store import LabelStore
from nnp_uq.errors import BlowUp, InputError, ReferenceFailed
from tests.runs import column, counting

EVERY_STEP = {"threshold": 0, "learn": False}


def test_the_budget_of_calls_spans_invocations(md, tmp_path):
    for budget in (3, 3, 5):
        summary = md(reference="emt", max_calls=budget, **EVERY_STEP)
        assert summary.status == "stopped" and "budget" in summary.reason
        assert len(LabelStore(tmp_path / "run/labels.db")) == budget == summary.steps + 1


def test_no_call_starts_that_cannot_finish_in_time(md):
    md(reference=counting(seconds=1), steps=0, **EVERY_STEP)
    summary = md(reference=counting(), minutes=1.4 / 60, **EVERY_STEP)
    assert summary.reference_calls == 1
    # Nothing was done, so that a job which requeued itself would never end.
    assert summary.status == "stopped" and "allow more time" in summary.reason


@pytest.mark.slow
def test_a_hung_reference_is_abandoned_when_the_time_is_up(md, tmp_path):
    summary = md(reference=counting(seconds=3600), minutes=0.05, **EVERY_STEP)
    assert summary.status == "stopped" and "the time is up" in summary.reason
    with pytest.raises(ReferenceFailed, match="taken to hang"):
        md(reference=counting(seconds=3600), label_minutes=0.01, **EVERY_STEP)
    assert md(reference=counting(), steps=1, **EVERY_STEP).reference_calls == 2


@pytest.mark.parametrize("kind", [resource.RLIMIT_AS, resource.RLIMIT_DATA])
def test_the_memory_guard_obeys_ulimit(kind):
    limits, used = resource.getrlimit(kind), psutil.Process().memory_info()
    resource.setrlimit(
        kind, ((used.vms if kind == resource.RLIMIT_AS else used.data) + 10**9, limits[1])
    )
    try:
        allocation.check_bytes(0.8e9)
        with pytest.raises(InputError, match="too large"):
            allocation.check_bytes(1.2e9)
    finally:
        resource.setrlimit(kind, limits)


def test_a_run_pauses_before_its_slurm_job_ends(md, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(round(time.time()) + 34))
    summary = md(steps=10**6, allow_extrapolation=True)
    assert summary.status == "paused" and summary.steps > 0
    monkeypatch.delenv("SLURM_JOB_END_TIME")
    assert md(steps=summary.steps + 1, allow_extrapolation=True).status == "finished"


def test_cores_and_memory_follow_slurm(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "3")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "100")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert (allocation.cores(), allocation.memory()) == (None, 300 * 2**20)
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert allocation.cores() == 3


def test_a_blow_up_is_named_and_costs_no_label(md, tmp_path):
    with pytest.raises(BlowUp, match="time step too long"):
        md(reference="emt", timestep=50, temperature=9000, steps=500, **EVERY_STEP)
    summary = nnp_uq.inspect(tmp_path / "run")
    assert summary["status"] == "failed" and summary["reference_calls"] <= summary["steps"] + 2
    assert (tmp_path / "run/stopped.xyz").exists()


def test_a_run_that_hands_off_nearly_every_step_stops(md):
    summary = md(reference="emt", tolerance=1e-4, learn=False, steps=500)
    assert summary.status == "stopped" and "were handed off" in summary.reason
    assert summary.reference_calls == 46


@pytest.mark.parametrize("free_bytes", [100_000, 330_000])
def test_a_full_disk_loses_no_label(md, tmp_path, free_bytes):
    """A limit on file size stands in: the lower forbids a call, the higher tears a frame."""
    settings = {"reference": "emt", "threshold": 9, "spot_checks": 0.05, "learn": False}
    settings |= {"steps": 220, "interval": 1}
    md("whole", **settings)
    md(**settings | {"steps": 2})
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (free_bytes, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            md(**settings)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        signal.signal(signal.SIGXFSZ, handler)
    assert caught.value.errno == errno.EFBIG
    md(**settings)
    whole, resumed = (tmp_path / name / "trajectory.xyz" for name in ("whole", "run"))
    assert whole.read_bytes() == resumed.read_bytes()
    calls = column(tmp_path / "whole", "reference_calls")[-1]
    assert len(LabelStore(tmp_path / "run/labels.db")) == calls > 3


@pytest.mark.parametrize(
    ("status", "is_requeued"), [(0, False), (1, False), (3, False), (75, True)]
)
def test_the_slurm_script_requeues_a_paused_run_only(tmp_path, status, is_requeued):
    for name, body in (("nnp-uq", f"exit {status}"), ("scontrol", 'echo "$@" > asked')):
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    script = Path(__file__).parents[1] / "workflows/slurm-md.sh"
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "SLURM_JOB_ID": "7"}
    environment["SLURM_JOB_END_TIME"] = "0"
    done = subprocess.run(["bash", script], cwd=tmp_path, env=environment, check=False)
    assert done.returncode == (0 if is_requeued else status)
    assert [file.read_text() for file in tmp_path.glob("asked")] == ["requeue 7\n"] * is_requeued


def test_the_command_pauses_audits_and_fails_with_distinct_codes(md, cli, tmp_path):
    md(reference="emt", learn=False, tolerance=10, steps=5)
    resume = ["md", "-o", "run", "--config", "run/run.yaml"]
    said = cli(*resume, "--steps", 10**6, "--minutes", 0.05, status=75)
    assert "nnp-uq md --config run/run.yaml -o run" in said and "audit" not in said
    assert "not established" in cli("audit", "run", "--checks", 3)
    assert ase.io.read(tmp_path / "run/labels.db", ":")
    assert "cannot change" in cli(*resume, "--integrator", "bussi", status=1)
