"""What can be checked of LAMMPS's input without LAMMPS. tests/external has the rest."""

import ast
import re
from dataclasses import asdict
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import nnp_uq
from nnp_uq.engines.entry import calling
from nnp_uq.engines.script import Script
from nnp_uq.errors import InputError

VERBATIM = SimpleNamespace(expand=lambda text: text)
SCRIPT = """units metal  # with a "quote
read_data a.data
include potential.lmp
velocity all create 300 1
fix 1 all nvt temp &
300 300 0.1
fix_modify 1 temp t
print "a # b"
unfix 1
fix 10 all nve
include "more commands"
quit
never
"""


@pytest.mark.parametrize(
    "save", [str.encode, lambda text: text.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_script_goes_on_from_any_command_and_keeps_what_a_restart_lacks(
    tmp_path, monkeypatch, save
):
    monkeypatch.chdir(tmp_path)
    (path := tmp_path / "in.lmp").write_bytes(save(SCRIPT))
    (tmp_path / "more commands").write_bytes(save("jump SELF end\nskipped\nlabel end\nrun 5"))
    script, commands = Script.of(path, None), []
    while command := next(script.commands(VERBATIM), None):
        commands.append(command)
        script = Script.of(path, asdict(script))
    assert commands[4:] == [
        *("fix 1 all nvt temp 300 300 0.1", "fix_modify 1 temp t", 'print "a # b"'),
        *("unfix 1", "fix 10 all nve", "run 5"),
    ]
    kept = ["units metal", "read_restart", "include potential.lmp", "fix 10 all nve"]
    assert script.definitions == kept


@given(st.text())
def test_a_path_stays_text_to_lammps_and_to_python(path):
    (literal,) = re.findall(
        r"^    include\(handle, (.*)\)$", calling("pair", "include", path), re.M
    )
    assert ast.literal_eval(literal) == path and not set(literal) & set('"$#&')


def test_export_takes_elements_as_they_are_typed(cli, tmp_path, model_file):
    cli("export", model_file, "-o", "potential.lmp", "--elements", "cu,", "Au", "Cu")
    assert "['Cu', 'Au', 'Cu']" in (tmp_path / "potential.lmp").read_text()


@pytest.mark.parametrize(
    ("elements", "message"),
    [("Cu Si", "has not seen Si"), ("Cu Xx", "no element"), ((), "in order")],
)
def test_export_refuses_elements_that_the_model_lacks(tmp_path, model_file, elements, message):
    with pytest.raises(InputError, match=message):
        nnp_uq.export(model_file, tmp_path / "potential.lmp", elements=elements)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "ending"),
    [((), "''"), (("--threshold", 0.3), "'0.3'"), (("--allow-extrapolation",), "'inf'")],
)
def test_export_passes_on_where_to_stop(cli, tmp_path, model_file, flags, ending):
    cli("export", model_file, "-o", "potential.lmp", "--elements", "Cu", *flags)
    assert f", {ending}, '')\n" in (tmp_path / "potential.lmp").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"threshold": 0}, "positive"),
        ({"threshold": float("nan")}, "positive"),
        ({"threshold": 1, "allow_extrapolation": True}, "not both"),
    ],
)
def test_export_refuses_a_threshold_without_sense(tmp_path, model_file, options, message):
    with pytest.raises(InputError, match=message):
        nnp_uq.export(model_file, tmp_path / "potential.lmp", elements="Cu", **options)
