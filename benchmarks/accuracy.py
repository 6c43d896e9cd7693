"""Force errors on acetylacetone, trained at 300 K, beside MACE's at an equal budget."""

import json
import subprocess

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE, trained

MACE_MINUTES = 10


def test_files(data):
    return [data / f"acetylacetone/test_MD_{kelvin}K.xyz" for kelvin in (300, 600)]


def mace_result(data):
    path = CACHE / "mace-acetylacetone.json"
    if not path.exists():
        files = [data / "acetylacetone/train_300K.xyz", *test_files(data)]
        printed = subprocess.check_output(common.mace_command("train", MACE_MINUTES, *files))
        path.write_bytes(printed.splitlines()[-1])
    return json.loads(path.read_bytes())


def main(data):
    rows = []
    for name, preset in (("seed0", "default"), ("default", "default"), ("accurate", "accurate")):
        path = trained(data, f"acetylacetone-{name}")
        record = nnp_uq.inspect(path)["history"]["training"]
        scores = [nnp_uq.evaluate(path, file).summary()["overall"] for file in test_files(data)]
        errors = (f"{1e3 * each['force_rmse']:.1f}" for each in scores)
        rows.append([preset, f"{record['seconds'] / 60:.1f}", record["steps"], *errors])
    mace = mace_result(data)
    errors = (f"{1e3 * each:.1f}" for each in mace["force_rmse"])
    rows.append(["MACE, 32x0e+32x1o", f"{MACE_MINUTES:.1f}", mace["steps"], *errors])
    common.print_table(["", "minutes", "steps", "300 K, meV/Å", "600 K, meV/Å"], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
