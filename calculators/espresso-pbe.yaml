# PBE by Quantum ESPRESSO's pw.x, whose pseudopotentials choose the functional.
# Name a file for each of your elements, and converge the cutoffs and the k-points.
calculator: ase.calculators.espresso.Espresso
arguments:
  profile:
    command: mpirun -np 2 --bind-to none pw.x
    pseudo_dir: $CONDA_PREFIX/share/sssp/efficiency  # where conda-forge's sssp puts them
  pseudopotentials:
    Si: Si.pbe-n-rrkjus_psl.1.0.0.UPF
  kspacing: 0.04  # Å⁻¹, without the factor 2π: as VASP's 0.25
  input_data:
    ecutwfc: 30  # Ry
    ecutrho: 240
    occupations: smearing
    smearing: gaussian
    degauss: 0.01
    conv_thr: 1e-8
    disk_io: none
