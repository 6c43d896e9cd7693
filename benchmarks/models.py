"""The models that the tables rest on, each trained once and kept in benchmarks/cache.

python -m benchmarks.models DATA NAME...   trains those ahead of time
"""

import sys
from pathlib import Path

from nnp_uq.training.fit import train

CACHE = Path(__file__).parent / "cache"
CACHE.mkdir(exist_ok=True)
MEMBERS = range(5)

_TRAINING_FILES = {
    "acetylacetone": "acetylacetone/train_300K.xyz",
    "ethanol": "ethanol/train.xyz",
    "silicon": "silicon/train.xyz",
}
_SETTINGS = {
    "acetylacetone-default": {"minutes": 10},
    "acetylacetone-accurate": {"minutes": 15, "preset": "accurate"},
    **{
        f"acetylacetone-{name}": {"minutes": 2, "estimator": name}
        for name in ("evidential", "sngp", "dropout", "swag", "variational")
    },
    "silicon-default": {"minutes": 20},
    "silicon-brief": {"steps": 1500},  # A call's time does not depend on the fit.
    "ethanol-default": {"minutes": 2},
    **{f"acetylacetone-seed{seed}": {"minutes": 2, "seed": seed} for seed in MEMBERS},
}


def trained(data, name):
    path = CACHE / f"{name}.nnp"
    if not path.exists():
        print(f"training {name}", file=sys.stderr, flush=True)
        source = Path(data) / _TRAINING_FILES[name.partition("-")[0]]
        train(source, path, **_SETTINGS[name])
    return path


if __name__ == "__main__":
    for each in sys.argv[2:]:
        trained(sys.argv[1], each)
