"""The fixes and computes that a script has defined. Those that would be wrong are refused."""

from typing import Any

from nnp_uq.engines.internals import Internals
from nnp_uq.errors import InputError

_NEEDS_LONE_ZERO = (
    "takes a lone atom's energy for zero, and the model's energies have their reference's zero. "
    "Compare the energies of runs with fixed numbers of atoms, or change the composition with "
    "`fix atom/swap`"
)
_REFUSED = {
    "fix gcmc": _NEEDS_LONE_ZERO,
    "fix widom": _NEEDS_LONE_ZERO,
    "fix charge/regulation": _NEEDS_LONE_ZERO,
    "compute heat/flux": "holds for pair forces only, and is wrong for a many-body model. Get the "
    "conductivity from `fix thermal/conductivity`, as examples/lammps/conductivity.lmp does",
    "compute group/group": "sums pair terms, and a many-body model has none. Compare the energy of "
    "the whole with those of its parts",
}
_MONTE_CARLO = ("fix atom/swap", "fix mol/swap", "fix neighbor/swap", "fix sgcmc")
_COMPUTE = "nnp_uq_energies"
_TOTAL_ENERGY = 1  # the `eflag` that asks for it alone


class Styles:
    def __init__(self, lmp: Any, internals: Internals) -> None:
        self._lmp, self._has = lmp, internals.has_style
        self.is_minimising = self.has_monte_carlo = self.is_trial_move = False
        if not lmp.has_id("compute", _COMPUTE):
            lmp.command(f"compute {_COMPUTE} all pe/atom")

    def check(self, eflag: int) -> None:
        """For every force call."""
        if self._lmp.extract_setting("neigh_ago") <= 0:  # A run begins with a new neighbour list.
            self._look()
        # A trial asks for the total energy alone. A true step is made to ask for the atoms' too.
        self.is_trial_move = self.has_monte_carlo and eflag == _TOTAL_ENERGY
        if self.has_monte_carlo:
            self._lmp.addstep_compute_all(self._lmp.extract_global("ntimestep") + 1)

    def _look(self) -> None:
        for style, reason in _REFUSED.items():
            if self._has(style):
                raise InputError(f"`{style}` {reason}")
        self.is_minimising = self._has("fix MINIMIZE")
        self.has_monte_carlo = not self.is_minimising and any(map(self._has, _MONTE_CARLO))
