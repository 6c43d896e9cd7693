# The programs that `make test-external` installs.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - gpaw=25.7=*mpi_openmpi*
  - qe=7.5
  - sssp=1.1
  - lammps=2025.07.22=cpu_py311*mpi_openmpi*
