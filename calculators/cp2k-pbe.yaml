# NOT RUN against CP2K: written from the source of ASE's calculator. Check a first label by hand.
# CP2K_DATA_DIR must name the folder that holds BASIS_MOLOPT.
# KSPACING, in Å⁻¹, is not a keyword of CP2K: nnp-uq puts the mesh for each cell in its place.
calculator: ase.calculators.cp2k.CP2K
arguments:
  command: mpirun -np 2 --bind-to none cp2k.psmp -s
  xc: PBE
  basis_set: DZVP-MOLOPT-SR-GTH
  pseudo_potential: GTH-PBE
  cutoff: 8163  # eV, which is 600 Ry
  max_scf: 200
  set_pos_file: true  # Under MPI, a large structure stalls the pipe. It needs CP2K after 2024.2.
  inp: |
    &FORCE_EVAL
      &DFT
        &KPOINTS
          KSPACING 0.25
        &END KPOINTS
        &SCF
          EPS_SCF 1.0E-7
        &END SCF
      &END DFT
    &END FORCE_EVAL
