import os
import shutil
from pathlib import Path

import pytest

from nnp_uq.reference.naming import Reference

READY = Path(__file__).parents[2] / "calculators"
# Far from converged, and so a few seconds for eight silicon atoms.
CHEAP = {
    "gpaw": {"mode": {"name": "pw", "ecut": 120}, "kpts": [1, 1, 1], "convergence": {}},
    "espresso": {"kspacing": None, "input_data": {"ecutwfc": 10, "ecutrho": 50}},
}


@pytest.fixture(autouse=True)
def programs_at_hand(tmp_path, monkeypatch):
    missing = [name for name in ("mpirun", "gpaw", "pw.x", "lmp") if not shutil.which(name)]
    assert not missing, "run these tests with `make test-external`"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")
    monkeypatch.setenv("OMPI_MCA_mpi_yield_when_idle", "true")
    monkeypatch.setenv("OMPI_MCA_pml", "ob1")  # One machine: looking for a network takes seconds.
    monkeypatch.setenv("OMPI_MCA_btl", "self,sm")
    if os.geteuid() == 0:  # As in a container.
        monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT", "1")
        monkeypatch.setenv("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1")


def cheap(program, mpi=True, **changes):
    """The ready file of that program, with cheaper settings."""
    ready = Reference.named(str(READY / f"{program}-pbe.yaml"))
    arguments = ready.arguments | CHEAP[program] | changes
    if program == "espresso":
        given = (each.get("input_data", {}) for each in (ready.arguments, CHEAP[program], changes))
        arguments["input_data"] = {name: value for each in given for name, value in each.items()}
    if not mpi:
        place = arguments.get("profile", arguments)
        place["command"] = place["command"].partition("--bind-to none ")[2]
    return ready.model_copy(update={"arguments": arguments})
