"""An interatomic potential that knows when it is wrong.

The public interface is the names below and `nnp_uq.calculators`, `nnp_uq.errors` and
`nnp_uq.uncertainty`.
"""

from typing import TYPE_CHECKING

from nnp_uq.lazy import on_first_use
from nnp_uq.task_table import TASKS

if TYPE_CHECKING:
    from nnp_uq.reports.analysing import analyse as analyse
    from nnp_uq.reports.drawing import draw as draw
    from nnp_uq.reports.reporting import report as report
    from nnp_uq.reports.reporting import view as view
    from nnp_uq.workflows.audit import audit as audit
    from nnp_uq.workflows.average import average as average
    from nnp_uq.workflows.classify import classify as classify
    from nnp_uq.workflows.distil import distil as distil
    from nnp_uq.workflows.evaluate import calibrate as calibrate
    from nnp_uq.workflows.evaluate import evaluate as evaluate
    from nnp_uq.workflows.exclude import exclude as exclude
    from nnp_uq.workflows.export import export as export
    from nnp_uq.workflows.inspection import inspect as inspect
    from nnp_uq.workflows.inspection import strip as strip
    from nnp_uq.workflows.label import label as label
    from nnp_uq.workflows.lammps import run_lammps as run_lammps
    from nnp_uq.workflows.md import run_md as run_md
    from nnp_uq.workflows.precompile import precompile as precompile
    from nnp_uq.workflows.predict import predict as predict
    from nnp_uq.workflows.rounds.campaign import learn as learn
    from nnp_uq.workflows.select import select as select
    from nnp_uq.workflows.tasks.neb import neb as neb
    from nnp_uq.workflows.tasks.profile import profile as profile
    from nnp_uq.workflows.tasks.properties import properties as properties
    from nnp_uq.workflows.tasks.relax import relax as relax
    from nnp_uq.workflows.tasks.vibrations import vibrations as vibrations
    from nnp_uq.workflows.train import train as train

_HOMES = {
    "analyse": "reports.analysing",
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
    "learn": "workflows.rounds.campaign",
    "precompile": "workflows.precompile",
    "predict": "workflows.predict",
    "report": "reports.reporting",
    "run_lammps": "workflows.lammps",
    "run_md": "workflows.md",
    "select": "workflows.select",
    "strip": "workflows.inspection",
    "train": "workflows.train",
    "view": "reports.reporting",
    **{name: f"workflows.tasks.{name}" for name in TASKS},
}
__all__ = sorted(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)
