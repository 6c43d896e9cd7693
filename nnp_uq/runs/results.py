"""A finished task's result in plain words, for the terminal and the report alike."""

from collections.abc import Mapping
from typing import Any

TASKS = ("relax", "neb", "vibrations", "profile")


def result_in_words(command: str, summary: Mapping[str, Any]) -> list[str]:
    """The first sentence is the result."""
    if command == "relax":
        return [
            f"Relaxed to {summary['energy']:.5f} eV, with a largest force of "
            f"{summary['max_force']:.2g} eV/Å, both by the reference.",
            "The structure is in relaxed.xyz.",
        ]
    if command == "neb":
        return [
            f"The barrier is {summary['barrier']:.4f} eV, "
            f"and {summary['reverse_barrier']:.4f} eV back.",
            f"The ends and the saddle are the reference's, the saddle with a largest force of "
            f"{summary['max_force']:.2g} eV/Å. The other images are the model's.",
            "The reference's forces show one downhill curvature. See saddle.xyz and path.xyz.",
        ]
    if command == "vibrations":
        frequencies = ", ".join(f"{abs(f):.0f}{'i' * (f < 0)}" for f in summary["frequencies"])
        return [
            f"The zero-point energy is {summary['zero_point_energy']:.4f} eV.",
            f"Frequencies, in cm⁻¹: {frequencies}.",
            "The modes are in modes.xyz"
            + ", and the intensities in summary.json" * bool(summary["intensities"])
            + ".",
        ]
    energies = summary["free_energy"]
    is_cut = max(energies) in (energies[0], energies[-1])
    return [
        f"The free energy rises by {summary['barrier']:.3f} ± {summary['barrier_error']:.3f} eV, "
        "from its lowest point to its highest.",
        *["The highest is at an end of the range, so a barrier may be higher still."] * is_cut,
        "The error holds both the sampling and the reference's correction. All is in profile.csv.",
    ]
