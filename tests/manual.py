"""Following a page of the manual as a reader would, at a small size."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from typer.testing import CliRunner

from nnp_uq.cli.app import application

ROOT = Path(__file__).parents[1]
# Each pattern of a command, with what is quicker.
_SMALLER = {
    r"pbe/def2-svp --teacher xtb": "xtb --teacher gfn1",
    r"pbe/def2-svp": "xtb",
    r"(train data.xyz .*--teacher) xtb": r"\1 emt",  # The tests' data are of metals.
    r"--steps \d+": "--steps 30",
    r"--minutes \d+": "--steps 150",
    r"--checks \d+": "--checks 3",
    r"--region-atoms 120": "--region-atoms 60",
    r"^nnp-uq (md .*--reference.*|(lammps|relax|neb|vibrations) .*)": r"\g<0> --config quick.yaml",
    r"^nnp-uq properties .*": r"\g<0> --supercell-atoms 32 --rounds 1",
    r"workflows/crystal.yaml": "crystal.yaml",
    r"^nnp-uq learn .*": r"\g<0> --rounds 1 --workers 1 --config rounds.yaml",
    r"^nnp-uq profile .*": r"\g<0> --range 0 24 --config windows.yaml",
    r"(-n 2 lmp)": r"--bind-to none \1 -var cells 4 -var steps 30",
    r"--threshold \S+": "--threshold 100",
    r"skip=\d+": "skip=0",
    r"\* 6\b": "* 4",
}
# They need the network, and have been run by the time the tests do.
_INSTALLING = ("make", "pip")
_FILES = {
    "quick.yaml": "learning: {steps: 60}",
    "crystal.yaml": "learning: {steps: 40}\nvaried_cells: 60\nworkers: 1",
    "rounds.yaml": "learning: {steps: 60}\nsteps: 50\nbatch: 2",
    "windows.yaml": "learning: {steps: 60}\nsteps: 200\nchecks: 3\nworkers: 1",
}


def follow(page):
    """In the working folder. Returns the commands that it ran, with what each printed."""
    for name in ("examples", "calculators", "workflows"):
        if not Path(name).exists():
            Path(name).symlink_to(ROOT / name)
    for name, text in _FILES.items():
        Path(name).write_text(text)
    printed = {}
    for language, block in re.findall(
        r"^```(\w*)\n(.*?)^```", (ROOT / page).read_text(), re.S | re.M
    ):
        if language == "python":
            exec(_smaller(block), {})
        for line in [] if language else block.splitlines():
            program, *words = shlex.split(_smaller(line), comments=True) or [""]
            if program == "python":
                subprocess.run([sys.executable, *words], check=True)
            elif program in ("cp", "mpirun"):
                subprocess.run([program, *words], check=True)
            elif program == "nnp-uq":
                done = CliRunner().invoke(application(words), words, catch_exceptions=False)
                assert done.exit_code == 0, (line, done.output)
                printed[line] = done.output
            else:
                assert program in ("", *_INSTALLING), f"{page} has an unknown command: {line}"
    return printed


def _smaller(text):
    for pattern, replacement in _SMALLER.items():
        text = re.sub(pattern, replacement, text)
    return text
