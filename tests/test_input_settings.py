"""Settings files mean what they say, or are refused."""

from pathlib import Path

import numpy as np
import pytest

from nnp_uq.active.regions.cutter import RegionSettings
from nnp_uq.errors import InputError
from nnp_uq.reference.naming import Reference
from nnp_uq.settings import Settings, as_yaml, read_yaml
from nnp_uq.training.settings import TrainSettings


class Run(Settings):
    steps: int | None = None
    temperature: float = 0
    learn: bool = True
    name: str = ""
    sizes: tuple[int, ...] = ()
    charges: dict[str, int] = {}  # noqa: RUF012


@pytest.fixture
def read(tmp_path):
    def parse(text, kind=Run):
        (tmp_path / "a.yaml").write_text(text, encoding="utf-8")
        return kind.parse(read_yaml(tmp_path / "a.yaml"))

    return parse


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("steps: 20.000", "'steps'.* may mean 20 or 20000"),
        ("sizes: [3, 1.000]", "may mean 1 or 1000"),
        ("steps: 20,000", "'steps'.*integer"),
        ("temperature: yes", "'temperature' = 'yes'.*number"),
        ("temperature: true", "not true or false"),
        ("steps: true", "not true or false"),
        ("sizes: [2, true]", "not true or false"),
        ("charges: {Na: true}", "not true or false"),
        ("steps: 2\n---\nsteps: 3", "single document"),
        ("steps:\xa02\nname: a", "no-break spaces"),
        ("sizes: &a [*a]", "cannot be read"),
    ],
)
def test_what_is_no_clear_number_is_refused(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)


def test_a_boolean_is_no_number_in_python_either():
    for value in (True, np.True_):
        with pytest.raises(InputError, match="'temperature'"):
            Run.parse({"temperature": value})
    with pytest.raises(InputError, match="not true or false"):
        TrainSettings.parse({"architecture": {"wall": True}}).shape  # noqa: B018


def test_clear_values_keep_their_meaning(read):
    run = read("steps: 2e4\ntemperature: 300.000\nlearn: no\nname: NO")
    assert run == Run(steps=20_000, temperature=300, learn=False, name="NO")
    assert read("steps: 20.0\nlearn: On") == Run(steps=20)
    assert read("# nothing yet\n") == Run()
    assert read("radical_spins: {NO: 1}", RegionSettings).radical_spins == {"NO": 1}


def test_another_program_gets_booleans_unless_they_are_quoted(read):
    text = "calculator: a.B\narguments: {lwave: no, deep: [ON], word: 'no', NO: 1.000}"
    reference = read(text, Reference)
    assert reference.arguments == {"lwave": False, "deep": [True], "word": "no", "NO": 1.0}
    assert read(reference.to_yaml(), Reference) == reference


def test_what_is_written_is_read_back_in_its_order(tmp_path):
    texts = ["no", "1e-9", "010", "20.000", "null", "", "24:00:00", "2024-01-01", "Å\n  b\n", "0x1"]
    values = {"z": texts, "arguments": {"y": texts[:], "b": [1e-9, 20.0, 300.125, True, None]}}
    (tmp_path / "a.yaml").write_text(as_yaml(values), encoding="utf-8")
    assert repr(read_yaml(tmp_path / "a.yaml")) == repr(values)


def test_earlier_run_folders_read_as_they_were_written():
    files = sorted(Path(__file__).parent.glob("released/v[12]/*/run.yaml"))
    assert files
    for path in files:
        assert as_yaml(read_yaml(path)).split() == path.read_text().split()
