# NOT RUN against ORCA: written from the source of ASE's calculator. Check a first label by hand.
# For molecules. Charge and spin come from the structure, or from `charge` and `mult` here.
calculator: ase.calculators.orca.ORCA
arguments:
  profile:
    command: /opt/orca/orca  # its full path, and no mpirun: ORCA starts MPI by itself
  orcasimpleinput: PBE0 D4 def2-TZVP TightSCF EnGrad
  orcablocks: "%pal nprocs 2 end"
