"""What a teacher saves.

python -m benchmarks.teacher DATA NAME...   runs are cached

A name is a run of `tolerance`, such as ethanol-0, or useless, pyscf, small-basis-0 to 2, gpaw,
two-levels, pretrained or speed.
"""

import sys
from functools import partial
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk

import nnp_uq
from benchmarks import common, systems, tolerance
from benchmarks.models import CACHE
from nnp_uq.calculators import NNPCalculator
from nnp_uq.model.file import load_model
from nnp_uq.reference.naming import Reference

READY = Path(__file__).parents[1] / "calculators"


def beside_the_checks(summary):
    return summary["reference_calls"] - summary["spot_checks"]


def taught(data, run, teacher="gfn1"):
    summary = nnp_uq.inspect(folder := tolerance.finished(data, run, teacher))
    scores = tolerance.scores_of(folder)
    row = [run, beside_the_checks(summary), summary["teacher_calls"], way_of(folder)]
    row += [f"{tolerance.truths_of(scores)[2]:.2%}", f"{scores[:, 2].max():.2f}"]
    headings = ["run", "calls", "the teacher's", "way", "over the tolerance", "worst"]
    common.print_table(headings, [row])


def way_of(folder):
    model = load_model(folder / "model.nnp")
    return "corrected" if model.base else "fine-tuned" if model.history.is_fine_tuned else "alone"


def useless(data):
    taught(data, "ethanol-0", {"calculator": "ase.calculators.lj.LennardJones"})


def against_pyscf(data, basis, seed):
    folder, start = CACHE / f"ethanol-{basis}-{seed}", systems.start_file("ethanol", data)
    settings = systems.SETTINGS["ethanol"] | {"reference": f"pbe/{basis}", "teacher": "xtb"}
    summary = nnp_uq.run_md(folder, structure=start, seed=seed, **settings)
    print(summary.reference_calls - summary.spot_checks, "calls:", way_of(folder))
    # Consecutive steps, so that each starts from the last one's density.
    steps = systems.reference_dynamics(start, settings | {"steps": 4}, 1)
    next(steps).get_forces()
    alone = common.seconds_per_call(partial(next, steps), 4)
    ratio = alone * summary.steps / summary.seconds["total"]
    print(
        summary.calls, summary.teacher_calls, summary.seconds, f"{alone:.2f} s a step: {ratio:.0f}x"
    )
    print(summary.accuracy, flush=True)
    left = 100 - summary.spot_checks - summary.audit_calls
    print(nnp_uq.audit(folder, checks=left), flush=True)


def gpaw(data):
    """It needs `pip install sevenn`, and GPAW on the PATH."""
    ase.io.write(start := CACHE / "silicon-8.xyz", bulk("Si", cubic=True))
    cheap = {"command": "gpaw python", "xc": "PBE", "mode": {"name": "pw", "ecut": 180}}
    reference = {"calculator": "nnp_uq.calculators.GPAWCalculator"}
    reference["arguments"] = cheap | {"kpts": [2, 2, 2]}
    settings = {"structure": start, "reference": reference, "spot_checks": 0}
    settings |= {"steps": 2000, "temperature": 1500, "timestep": 2}
    for name, teacher in (("taught", READY / "sevennet.yaml"), ("alone", None)):
        summary = nnp_uq.run_md(CACHE / f"silicon-8-{name}", teacher=teacher, **settings)
        print(
            name,
            way_of(CACHE / f"silicon-8-{name}"),
            summary.calls,
            summary.teacher_calls,
            summary.seconds,
            flush=True,
        )


def two_levels(data):
    folder, model = data / "acetylacetone", CACHE / "two-levels.nnp"
    files = [folder / f"train_{kelvin}K.xyz" for kelvin in (300, 600)]
    if not model.exists():
        for file in files:
            nnp_uq.label(file, CACHE / "acetylacetone-xtb.db", Reference.named("xtb").build())
        ase.io.write(dear := CACHE / "twenty.xyz", ase.io.read(files[1], "::25"))
        nnp_uq.train(dear, model, teacher=CACHE / "acetylacetone-xtb.db", minutes=4)
    scores = nnp_uq.evaluate(model, folder / "test_MD_600K.xyz").summary()["overall"]
    print(f"{1000 * scores['force_rmse']:.1f} meV/Å; the 90% bound covers {scores['coverage']:.0%}")


def pretrained(data):
    folder, model = data / "acetylacetone", CACHE / "acetylacetone-pretrained.nnp"
    if not model.exists():
        nnp_uq.train(folder / "train_300K.xyz", model, teacher="xtb", minutes=10)
    rows = []
    for kelvin in (300, 600):
        scores = nnp_uq.evaluate(model, folder / f"test_MD_{kelvin}K.xyz").summary()["overall"]
        rows.append([kelvin, f"{1000 * scores['force_rmse']:.1f}", f"{scores['coverage']:.1%}"])
    common.print_table(["K", "force RMSE, meV/Å", "the 90% bound covers"], rows)


def speed(data):
    """Of two networks. A run this short has not yet chosen to keep only one."""
    settings = systems.SETTINGS["ethanol"] | {"steps": 10, "teacher": "gfn1", "spot_checks": 0}
    start, folder = systems.start_file("ethanol", data), CACHE / "ethanol-corrected"
    nnp_uq.run_md(folder, structure=start, **settings)
    model = load_model(folder / "model.nnp")
    one, rows = systems.structure("ethanol", data), []
    one.cell, one.pbc = [4.6] * 3, True
    for atoms in (systems.structure("ethanol", data), one * 5):
        calls = [common.force_call(NNPCalculator(each), atoms) for each in (model, model.base)]
        timers = [partial(common.seconds_per_call, call, 2000 // len(atoms)) for call in calls]
        both, base = common.in_turns(timers, 15).T
        rows.append([len(atoms), f"{np.median(both / base):.2f}"])
    common.print_table(["atoms", "a taught call over a plain one"], rows)


if __name__ == "__main__":
    named = {
        each.__name__.replace("_", "-"): each
        for each in (useless, gpaw, two_levels, pretrained, speed)
    }
    named["pyscf"] = partial(against_pyscf, basis="def2-svp", seed=0)
    named |= {f"small-basis-{n}": partial(against_pyscf, basis="6-31g", seed=n) for n in range(3)}
    for name in sys.argv[2:]:
        named.get(name, partial(taught, run=name))(Path(sys.argv[1]))
