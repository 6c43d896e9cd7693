"""The shape of a network: all that a compiled graph depends on."""

from typing import Annotated, Literal

from pydantic import Field

from nnp_uq.settings import Settings

Degree = Annotated[int, Field(ge=1, le=3)]


class Architecture(Settings):
    cutoff: float = Field(5.0, ge=2, le=12)
    channels: int = Field(16, ge=2, le=512)
    degrees: tuple[Degree, ...] = Field((3, 2), min_length=1, max_length=4)
    message_degree: int = Field(2, ge=0, le=3)
    hidden: int = Field(64, ge=2, le=1024)
    # More functions seldom fit better, and wiggle at lengths that training did not show.
    radial_basis: int = Field(5, ge=2, le=64)
    radial_hidden: int = Field(16, ge=2, le=256)
    # The repulsive core's range, in sums of covalent radii: short of any distance in a liquid.
    wall: float = Field(0.65, ge=0, le=1)
    estimator: Literal["counted", "evidential", "sngp"] = "counted"

    @property
    def reach(self) -> float:
        return self.cutoff * len(self.degrees)


Preset = Literal["default", "accurate"]
PRESETS: dict[str, Architecture] = {
    "default": Architecture(),
    "accurate": Architecture(channels=32, radial_hidden=32),
}


def finer(shape: Architecture) -> Architecture:
    """With the radial functions that a covalent crystal's curvature can need."""
    basis, hidden = max(shape.radial_basis, 16), max(shape.radial_hidden, 32)
    return shape.model_copy(update={"radial_basis": basis, "radial_hidden": hidden})


def correction_of(base: Architecture) -> Architecture:
    """The gap between two levels of theory is small and smooth, and the base has the core."""
    return base.model_copy(
        update={"degrees": base.degrees[:1], "wall": 0.0, "estimator": "counted"}
    )
