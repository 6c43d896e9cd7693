"""Labels chosen from acetylacetone at 600 K, against as many at random, for a model of 300 K.

Each set gets a one-minute fine-tune; results are cached.
"""

import json
import tempfile
from pathlib import Path

import ase.io
import numpy as np

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE, trained

SEEDS = range(3)
COUNTS = {"selected": (25, 100, 200), "random": (50, 200, 400), "whole pool": (500,)}


def error(data, method, count, seed):
    path = CACHE / f"selection-{method}-{count}-{seed}.json"
    if not path.exists():
        start, pool = trained(data, "acetylacetone-seed0"), data / "acetylacetone/train_600K.xyz"
        with tempfile.TemporaryDirectory() as folder:
            labels, model = Path(folder) / "labels.xyz", Path(folder) / "model.nnp"
            if method == "selected":
                assert len(nnp_uq.select(start, pool, labels, count=count)) == count
            else:
                frames, random = ase.io.read(pool, ":"), np.random.default_rng(seed)
                ase.io.write(labels, [frames[i] for i in random.permutation(len(frames))[:count]])
            settings = {"minutes": 1, "seed": seed, "held_out": 0}
            nnp_uq.train(labels, model, start_from=start, **settings)
            scores = nnp_uq.evaluate(model, data / "acetylacetone/test_MD_600K.xyz").summary()
        path.write_text(json.dumps(scores["overall"]["force_rmse"]))
    return 1e3 * json.loads(path.read_bytes())


def main(data):
    rows = []
    for method, counts in COUNTS.items():
        for count in counts:
            errors = [error(data, method, count, seed) for seed in SEEDS]
            rows.append(
                [method, count, f"{np.mean(errors):.1f}", ", ".join(f"{e:.1f}" for e in errors)]
            )
    common.print_table(["", "labels", "600 K force RMSE, meV/Å", "each seed"], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
