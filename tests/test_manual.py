"""The commands of the README and the tutorials run, and the manual's links lead somewhere."""

import importlib
import re
from pathlib import Path

import ase.io
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.morse import MorsePotential
from ase.optimize import FIRE
from typer.main import get_command

from nnp_uq.cli.app import application
from tests import systems
from tests.manual import ROOT, follow

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


@pytest.fixture(autouse=True)
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.slow
def test_the_readme_and_the_results_that_follow_its_run(data_file, unseen_file):
    Path("data.xyz").symlink_to(data_file)
    Path("test.xyz").symlink_to(unseen_file)
    ase.io.write("start.xyz", systems.cluster())
    assert "force RMSE" in next(
        text for line, text in follow("README.md").items() if " md " in line
    )
    assert len(follow("docs/results.md")) == 5
    of_the_readme = "run.html", "copper/properties.csv", "rounds/model.nnp"
    for written in (*of_the_readme, "barrier/saddle.xyz", "torsion/profile.csv"):
        assert Path(written).exists()


@pytest.mark.slow
def test_the_tutorial_of_a_molecule():
    follow("docs/tutorial-molecule.md")
    assert len(ase.io.read("runs/nh3-production/trajectory.xyz", ":")) == 4


@pytest.mark.slow
def test_the_page_on_charges():
    follow("docs/charges.md")
    assert ase.io.read("methanol/trajectory.xyz").get_charges()[1] < -0.2


def test_the_tutorial_of_a_solid():
    Path("silicon").mkdir()
    for seed in range(60):
        (atoms := bulk("Si", cubic=True)).rattle(0.1, seed=seed)
        atoms.calc = MorsePotential(epsilon=1.0, r0=2.36, rho0=3.5, rcut1=1.3, rcut2=1.5)
        atoms.get_stress()
        ase.io.write(f"silicon/{'train' if seed % 6 else 'test'}.xyz", atoms, append=True)
    follow("docs/tutorial-solid.md")
    assert ase.io.read("to-label.xyz", ":")


@pytest.mark.slow
def test_the_tutorial_of_a_vacancy():
    follow("docs/regions.md")
    perfect = bulk("Cu", a=3.59, cubic=True) * 3
    crystal, defect = EMT().get_potential_energy(perfect) * 107 / 108, perfect[1:]
    defect.calc = EMT()
    FIRE(defect, logfile=None).run(fmax=0.001)
    formation = ase.io.read("small/relaxed.xyz").get_potential_energy() - crystal
    # The relaxation itself gains 0.014 eV.
    assert formation == pytest.approx(defect.get_potential_energy() - crystal, abs=0.005)


def test_a_mistyped_command_is_not_passed_over(tmp_path):
    (tmp_path / "page.md").write_text("```\nnnpuq train data.xyz\n```\n")
    with pytest.raises(AssertionError, match="unknown command: nnpuq"):
        follow(tmp_path / "page.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        headings = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else [""]
        slugs = [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
        assert anchor in slugs, f"{file}#{anchor}"


def test_one_page_lists_every_command_with_its_purpose():
    page = (ROOT / "docs/commands.md").read_text()
    listed = re.findall(r"^\| \[`([\w-]+)`\]\(\S+\) \| \w.* \|$", page, re.M)
    assert sorted(listed) == sorted(get_command(application([])).commands)


def test_the_readme_lists_every_page():
    linked = set(re.findall(r"\]\(docs/([\w-]+\.md)", (ROOT / "README.md").read_text()))
    assert linked == {page.name for page in ROOT.glob("docs/*.md")}


def test_the_manual_names_every_benchmark_and_each_can_be_loaded():
    named = set(re.findall(r"-m benchmarks\.(\w+)", "".join(page.read_text() for page in PAGES)))
    for name in named:
        importlib.import_module(f"benchmarks.{name}")
    runnable = {p.stem for p in ROOT.glob("benchmarks/*.py") if "__main__" in p.read_text()}
    assert named == {name for name in runnable if not name.endswith("_peer")}
