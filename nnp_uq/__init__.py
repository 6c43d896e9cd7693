"""An interatomic potential that knows when it is wrong.

The public interface is the names below and `nnp_uq.calculators`, `nnp_uq.errors` and
`nnp_uq.uncertainty`.
"""

from typing import TYPE_CHECKING

from nnp_uq.lazy import on_first_use

if TYPE_CHECKING:
    from nnp_uq.reports.drawing import draw
    from nnp_uq.reports.reporting import report, view
    from nnp_uq.training.fit import train
    from nnp_uq.workflows.audit import audit
    from nnp_uq.workflows.average import average
    from nnp_uq.workflows.classify import classify
    from nnp_uq.workflows.distil import distil
    from nnp_uq.workflows.evaluate import calibrate, evaluate
    from nnp_uq.workflows.exclude import exclude
    from nnp_uq.workflows.export import export
    from nnp_uq.workflows.inspection import inspect, strip
    from nnp_uq.workflows.label import label
    from nnp_uq.workflows.lammps import run_lammps
    from nnp_uq.workflows.md import run_md
    from nnp_uq.workflows.precompile import precompile
    from nnp_uq.workflows.predict import predict
    from nnp_uq.workflows.rounds.learn import learn
    from nnp_uq.workflows.select import select
    from nnp_uq.workflows.tasks.neb import neb
    from nnp_uq.workflows.tasks.profile import profile
    from nnp_uq.workflows.tasks.relax import relax
    from nnp_uq.workflows.tasks.vibrations import vibrations

__all__ = [
    "audit",
    "average",
    "calibrate",
    "classify",
    "distil",
    "draw",
    "evaluate",
    "exclude",
    "export",
    "inspect",
    "label",
    "learn",
    "neb",
    "precompile",
    "predict",
    "profile",
    "relax",
    "report",
    "run_lammps",
    "run_md",
    "select",
    "strip",
    "train",
    "vibrations",
    "view",
]

_HOMES = {
    "audit": "workflows.audit",
    "average": "workflows.average",
    "calibrate": "workflows.evaluate",
    "classify": "workflows.classify",
    "distil": "workflows.distil",
    "draw": "reports.drawing",
    "evaluate": "workflows.evaluate",
    "exclude": "workflows.exclude",
    "export": "workflows.export",
    "inspect": "workflows.inspection",
    "label": "workflows.label",
    "learn": "workflows.rounds.learn",
    "neb": "workflows.tasks.neb",
    "precompile": "workflows.precompile",
    "predict": "workflows.predict",
    "profile": "workflows.tasks.profile",
    "relax": "workflows.tasks.relax",
    "report": "reports.reporting",
    "run_lammps": "workflows.lammps",
    "run_md": "workflows.md",
    "select": "workflows.select",
    "strip": "workflows.inspection",
    "train": "training.fit",
    "vibrations": "workflows.tasks.vibrations",
    "view": "reports.reporting",
}
__getattr__ = on_first_use(__name__, _HOMES)
