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
    from nnp_uq.workflows.classify import classify
    from nnp_uq.workflows.distil import distil
    from nnp_uq.workflows.evaluate import calibrate, evaluate
    from nnp_uq.workflows.exclude import exclude
    from nnp_uq.workflows.inspection import inspect, strip
    from nnp_uq.workflows.label import label
    from nnp_uq.workflows.md import run_md
    from nnp_uq.workflows.precompile import precompile
    from nnp_uq.workflows.predict import predict
    from nnp_uq.workflows.rounds.learn import learn
    from nnp_uq.workflows.select import select

__all__ = [
    "audit",
    "calibrate",
    "classify",
    "distil",
    "draw",
    "evaluate",
    "exclude",
    "inspect",
    "label",
    "learn",
    "precompile",
    "predict",
    "report",
    "run_md",
    "select",
    "strip",
    "train",
    "view",
]

_HOMES = {
    "audit": "workflows.audit",
    "calibrate": "workflows.evaluate",
    "classify": "workflows.classify",
    "distil": "workflows.distil",
    "draw": "reports.drawing",
    "evaluate": "workflows.evaluate",
    "exclude": "workflows.exclude",
    "inspect": "workflows.inspection",
    "label": "workflows.label",
    "learn": "workflows.rounds.learn",
    "precompile": "workflows.precompile",
    "predict": "workflows.predict",
    "report": "reports.reporting",
    "run_md": "workflows.md",
    "select": "workflows.select",
    "strip": "workflows.inspection",
    "train": "training.fit",
    "view": "reports.reporting",
}
__getattr__ = on_first_use(__name__, _HOMES)
