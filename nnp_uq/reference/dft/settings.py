"""What describes a PySCF calculation."""

from typing import Self

from ase import Atoms
from pydantic import Field, PositiveInt, field_validator, model_validator

from nnp_uq.data.kpoints import mesh_for
from nnp_uq.reference.dft.functionals import whole_name
from nnp_uq.reference.dft.solvation import SolventModel, solvent_name
from nnp_uq.settings import Settings

# They decide how closely a level of theory is solved, not which one it is.
NUMERICAL = {"grid_level", "conv_tol", "max_cycle", "density_fit", "auxbasis"}
PERIODIC = {"kpts", "kspacing", "pseudo", "ke_cutoff"}


class PySCFSettings(Settings):
    xc: str = "pbe"
    basis: str | dict[str, str] = "def2-svp"
    charge: int | None = None
    spin: int | None = Field(None, ge=0)
    broken_symmetry: bool = False
    smearing: float | None = Field(None, gt=0, le=2)  # Fermi-Dirac kT, eV
    density_fit: bool = True
    auxbasis: str | None = None
    ecp: str | dict[str, str] | None = "auto"
    dispersion: str | None = None
    solvent: str | None = None
    solvent_model: SolventModel = "smd"
    grid_level: int = Field(3, ge=0, le=9)
    kpts: tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    kspacing: float | None = Field(None, gt=0)  # Å⁻¹, with the factor 2π
    pseudo: str | dict[str, str] | None = None
    ke_cutoff: float | None = Field(None, gt=0)  # Ha
    conv_tol: float = Field(1e-9, gt=0)
    max_cycle: int = Field(100, ge=1)

    @field_validator("xc")
    @classmethod
    def _whole_method(cls, xc: str) -> str:
        return whole_name(xc)

    @field_validator("dispersion")
    @classmethod
    def _in_lower_case(cls, name: str | None) -> str | None:
        return name.lower() if name else None

    @field_validator("solvent")
    @classmethod
    def _known_solvent(cls, name: str | None) -> str | None:
        return None if name is None else solvent_name(name)

    @model_validator(mode="after")
    def _model_of_a_solvent(self) -> Self:
        if self.solvent is None and self.solvent_model != "smd":
            raise ValueError("solvent_model needs a solvent")
        return self

    @model_validator(mode="after")
    def _one_way_to_break_bonds(self) -> Self:
        if self.broken_symmetry and self.smearing:
            raise ValueError("choose broken_symmetry or smearing, not both")
        return self

    @model_validator(mode="after")
    def _one_way_to_sample(self) -> Self:
        if self.kpts and self.kspacing:
            raise ValueError("choose kspacing or kpts, not both")
        return self

    def with_mesh_for(self, atoms: Atoms) -> Self:
        if self.kspacing is None:
            return self
        return self.model_copy(update={"kpts": mesh_for(atoms, self.kspacing), "kspacing": None})
