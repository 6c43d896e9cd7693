"""VASP's files, with labels from the converged DFT steps only."""

import io
import re
from collections.abc import Iterator

import ase.io
from ase import Atoms
from ase.io.vasp_parsers import vasp_outcar_parsers as outcar

from nnp_uq.data.conventions import adopt_isotopes
from nnp_uq.data.formats import through_dpdata
from nnp_uq.data.formats.outputs import drop_unconverged
from nnp_uq.data.source import Source
from nnp_uq.data.xyz import open_text
from nnp_uq.errors import InputError

_COUNTS_LINE = 5  # Since VASP 5, the elements come first.
_ITERATION = re.compile(r"Iteration\s*\d+\(\s*(\d+)\)")
_LIMIT = re.compile(r"\s*NELM\s*=\s*(\d+)")


def read_poscar(source: Source) -> list[Atoms]:
    with open_text(source.path) as file:
        lines = file.readlines()
        counts = re.match(r"\s*((?:\d+\s+)+)", lines[_COUNTS_LINE])
        if counts and source.types:
            kinds = range(1, len(counts[1].split()) + 1)
            lines.insert(_COUNTS_LINE, " ".join(map(source.element_of_type, kinds)) + "\n")
            return list(ase.io.iread(io.StringIO("".join(lines)), ":", "vasp"))
        file.seek(0)
        try:
            structures = list(ase.io.iread(file, ":", "vasp"))
        except ase.io.ParseError:
            if counts:
                source.element_of_type(1)  # There is no POTCAR to tell.
            raise
    if counts:
        source.note(
            f"it names no elements: {structures[0].symbols.formula} is a guess from its title or "
            "a POTCAR. If that is wrong, name them with --types"
        )
    return structures


def read_outcar(source: Source) -> list[Atoms]:
    try:
        steps = list(_outcar_steps(source))
    except (InputError, UnicodeDecodeError):
        raise
    except Exception as error:  # dpdata leaves out the same steps, and warns of the unconverged.
        what = f"an OUTCAR on which ASE fails with {error!r}"
        return through_dpdata.read_labelled(source, "vasp/outcar", what)
    _note_learned(sum(atoms is None for atoms, _ in steps), len(steps), source)
    kept = [(atoms, is_converged) for atoms, is_converged in steps if atoms is not None]
    structures = [atoms for atoms, _ in kept]
    drop_unconverged(structures, [not is_converged for _, is_converged in kept], source)
    return structures


def _outcar_steps(source: Source) -> Iterator[tuple[Atoms | None, bool]]:
    """Each step and whether its SCF converged. A machine-learned one has no atoms."""
    # ASE's parsers of bands and moments fail on many a sound file.
    wanted = (outcar.Cell, outcar.PositionsAndForces, outcar.Stress, outcar.Energy)
    with open_text(source.path) as text:
        try:
            head = outcar.build_header(text)
        except ase.io.ParseError:
            text.seek(0)
            if any("ML FREE ENERGIE" in line for line in text):
                _note_learned(1, 1, source)
            raise
        parsers = [outcar.SpeciesTypes(), outcar.IonsPerSpecies()]
        header = outcar.OutcarHeaderParser(parsers, source.path.parent).build(head)
        parser = outcar.OutcarChunkParser(header, [each() for each in wanted])
        masses = _outcar_masses("".join(head))
        # The last, since VASP 6 first echoes the INCAR.
        limit = [int(found[1]) for line in head if (found := _LIMIT.match(line))][-1]
        while True:
            try:
                lines = [*head[-1:], *outcar.build_chunk(text)]
            except StopIteration:
                return
            head, step = [], "".join(lines)
            if "ML FREE ENERGIE" in step:
                yield None, False
            else:
                cycles = max(map(int, _ITERATION.findall(step)), default=0)
                atoms = parser.build(lines)
                if len(masses) == len(atoms):
                    adopt_isotopes(atoms, masses, source)
                yield atoms, cycles < limit and "EDIFF was not reached" not in step


def _outcar_masses(head: str) -> list[float]:
    if not (
        found := re.search(r"ions per type =(.*)(?s:.*)Mass of Ions in am\s+POMASS =(.*)", head)
    ):
        return []
    # Their columns may run together.
    kinds = zip(found[1].split(), re.findall(r"\d+\.\d\d", found[2]), strict=False)
    return [float(mass) for count, mass in kinds for _ in range(int(count))]


def read_vasprun(source: Source) -> list[Atoms]:
    with open_text(source.path, errors="replace") as file:
        start, *steps = file.read().split("<calculation>")
    # The first, since a later one belongs to the response functions.
    found = re.search(r'name="NELM">\s*(\d+)', start[start.find("<parameters>") :])
    limit = int(found[1]) if found else float("inf")
    whole = [step for step in steps if "</calculation>" in step]
    if len(whole) < len(steps):
        source.note("it ends inside its last step, which is left out")
    computed = [step for step in whole if "<scstep>" in step]
    _note_learned(len(whole) - len(computed), len(whole), source)
    text = io.StringIO("<calculation>".join([start, *computed]))
    structures = list(ase.io.iread(text, ":", "vasp-xml"))
    if kinds := re.findall(r"<rc><c>\s*(\d+)</c><c>[A-Za-z ]+</c><c>\s*([\d.]+)</c>", start):
        for atoms in structures:
            adopt_isotopes(atoms, [float(mass) for n, mass in kinds for _ in range(int(n))], source)
    if computed:
        drop_unconverged(structures, [s.count("<scstep>") >= limit for s in computed], source)
    return structures


def _note_learned(learned: int, steps: int, source: Source) -> None:
    if learned and learned == steps:
        raise InputError("all its steps are machine-learned, so it holds no DFT result")
    if learned:
        source.note(f"{learned} of its {steps} steps are machine-learned, and are left out")
