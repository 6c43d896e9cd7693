import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT

import nnp_uq
from nnp_uq.model.file import load_model
from tests.external.conftest import READY


def test_sevennet_teaches_a_metal(tmp_path):
    bulk("Cu", a=3.59, cubic=True).write("start.xyz")
    settings = {"structure": "start.xyz", "steps": 50, "temperature": 500, "timestep": 4}
    settings |= {
        "reference": "emt",
        "learning": {"steps": 60, "batch_atoms": 12, "replay_frames": 80},
    }
    summary = nnp_uq.run_md("run", teacher=READY / "sevennet.yaml", **settings)
    assert summary.calls["explored"] == 9 and summary.teacher_calls > summary.reference_calls
    assert load_model("run/model.nnp").base.level["named"] == "SevenNet-0"
    for frame in ase.io.read("run/trajectory.xyz", ":"):
        assert np.linalg.norm(frame.get_forces() - EMT().get_forces(frame), axis=1).max() < 0.25
