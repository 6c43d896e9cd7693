"""PySCF against ethanol's published labels; then a hot run that hands off to it and learns."""

import ase.io
import numpy as np

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE, trained
from nnp_uq.calculators import PySCFCalculator


def main(data):
    frames, pyscf = ase.io.read(data / "ethanol/test_MD.xyz", ":5"), PySCFCalculator()
    misses = [
        (
            abs(pyscf.get_potential_energy(frame) - frame.get_potential_energy()),
            np.abs(pyscf.get_forces(frame) - frame.get_forces()).max(),
        )
        for frame in frames
    ]
    worst = [f"{1e3 * miss:.1f}" for miss in np.max(misses, 0)]
    common.print_table(["worst energy, meV", "worst force component, meV/Å"], [worst])

    model, run = trained(data, "ethanol-default"), CACHE / "ethanol-1000K"
    ase.io.write(start := CACHE / "ethanol.xyz", frames[0].copy())
    settings = {"steps": 2000, "temperature": 1000, "timestep": 0.5, "threshold": 0.1}
    summary = nnp_uq.run_md(
        run, structure=start, model=model, reference="pbe/def2-svp", backend="compiled", **settings
    )
    before, after = (
        1e3 * nnp_uq.evaluate(path, run / "labels.db").summary()["overall"]["force_rmse"]
        for path in (model, run / "model.nnp")
    )
    seconds = (f"{summary.seconds[part]:.0f}" for part in ("total", "reference", "training"))
    headings = ["steps", "hand-offs", "total, s", "DFT, s", "training, s"]
    common.print_table(
        [*headings, "force RMSE on the hand-offs before / after, meV/Å"],
        [[summary.steps, summary.handoffs, *seconds, f"{before:.0f} / {after:.0f}"]],
    )


if __name__ == "__main__":
    main(common.data_folder(__doc__))
