# PBE in plane waves by GPAW, in a Python of its own: `gpaw` and `mpirun` must be on the PATH.
# Converge the cutoff and the k-points for your own system.
calculator: nnp_uq.calculators.GPAWCalculator
arguments:
  command: mpirun -np 2 --bind-to none gpaw python  # or, without MPI: gpaw python
  xc: PBE
  mode: {name: pw, ecut: 500}  # eV
  kpts: {density: 4, gamma: true}  # points per Å⁻¹: a spacing of 0.25 Å⁻¹ for every cell
  occupations: {name: fermi-dirac, width: 0.1}  # eV
  convergence: {density: 1e-6}
