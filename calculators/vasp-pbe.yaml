# NOT RUN against VASP: written from the source of ASE's calculator. Check a first label by hand.
# VASP_PP_PATH must name the folder that holds potpaw_PBE.
calculator: ase.calculators.vasp.Vasp
arguments:
  command: mpirun -np 2 --bind-to none vasp_std
  xc: pbe
  encut: 520  # eV
  prec: Accurate
  ediff: 1e-6
  kspacing: 0.25  # Å⁻¹
  kgamma: true
  ismear: 0
  sigma: 0.05
  nsw: 0  # a single point
  isif: 2  # with stress
  lwave: false
  lcharg: false
