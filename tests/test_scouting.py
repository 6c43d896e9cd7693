import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.data.store import LabelStore
from tests.runs import column

MELT = {"reference": "emt", "temperature": 3000, "timestep": 4, "interval": 1, "spot_checks": 0}


def melt(folder, **settings):
    ase.io.write(folder / "start.xyz", bulk("Cu", a=3.75, cubic=True) * (2, 2, 1))
    own = MELT | {"structure": folder / "start.xyz", "learning": {"steps": 100}} | settings
    return nnp_uq.run_md(folder / "run", **own)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("melt")
    assert melt(folder, steps=200).status == "finished"
    return folder / "run"


def test_a_melt_is_learned_ahead_and_then_keeps_the_tolerance(run):
    summary, frames = nnp_uq.inspect(run), ase.io.read(run / "trajectory.xyz", ":")
    assert summary["calls"]["ahead"] > summary["calls"].get("handoff", 0)
    assert summary["handoffs"] < 20
    errors = np.array([frame.get_forces() - EMT().get_forces(frame.copy()) for frame in frames])
    assert np.mean(np.linalg.norm(errors, axis=2).max(1) > 0.25) <= 0.01


def test_scouting_moves_no_atom_of_the_run(run):
    frames, labels = (
        ase.io.read(run / "trajectory.xyz", ":"),
        LabelStore(run / "labels.db").labels(),
    )
    assert np.abs(np.diff([frame.positions for frame in frames], axis=0)).max() < 0.15
    ahead = [each.query for each in labels if each.query.purpose == "ahead"]
    assert max(np.abs(q.atoms.positions - frames[q.step].positions).max() for q in ahead) > 0.5
    steps = np.flatnonzero(column(run, "purpose", str) == "ahead")
    assert len(steps) and set(column(run, "source", str)[steps]) == {"nnp"}
    page = nnp_uq.view(run).page
    assert page.count(", look ahead") == len(ahead)  # Each has a frame, though they share steps.


def test_a_fixed_threshold_labels_the_steps_themselves(tmp_path):
    summary = melt(tmp_path, steps=4, threshold=1e-4, learning={"steps": 3})
    assert summary.calls["handoff"] == 4 and "ahead" not in summary.calls
