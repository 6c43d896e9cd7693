"""Force errors on acetylacetone, trained at 300 K, beside MACE's at an equal budget."""

import json
import subprocess

import nnp_uq
from benchmarks import common
from benchmarks.models import CACHE, trained


def test_files(data):
    return [data / f"acetylacetone/test_MD_{kelvin}K.xyz" for kelvin in (300, 600)]


def peer_result(data, name, minutes):
    path = CACHE / f"{name}-acetylacetone-{minutes}.json"
    if not path.exists():
        files = [data / "acetylacetone/train_300K.xyz", *test_files(data)]
        printed = subprocess.check_output(common.peer_command(name, "train", minutes, *files))
        path.write_bytes(printed.splitlines()[-1])
    return {"minutes": minutes, **json.loads(path.read_bytes())}


def own_result(data, name):
    path = trained(data, f"acetylacetone-{name}")
    record = nnp_uq.inspect(path)["history"]["training"]
    scores = [nnp_uq.evaluate(path, file).summary()["overall"] for file in test_files(data)]
    errors = [each["force_rmse"] for each in scores]
    return {"minutes": record["seconds"] / 60, "steps": record["steps"], "force_rmse": errors}


def main(data):
    results = [
        ("default", own_result(data, "seed0")),
        ("default", own_result(data, "default")),
        ("accurate", own_result(data, "accurate")),
        ("MACE", peer_result(data, "mace", 10)),
    ]
    rows = [
        [name, f"{r['minutes']:.1f}", r["steps"], *(f"{1e3 * e:.1f}" for e in r["force_rmse"])]
        for name, r in results
    ]
    common.print_table(["", "minutes", "steps", "300 K, meV/Å", "600 K, meV/Å"], rows)


if __name__ == "__main__":
    main(common.data_folder(__doc__))
