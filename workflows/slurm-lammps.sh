#!/bin/bash
# An exported potential on several nodes, one rank to a core:  sbatch workflows/slurm-lammps.sh in.lmp
#SBATCH --nodes=4
#SBATCH --ntasks-per-node=32
#SBATCH --mem-per-cpu=2G
#SBATCH --time=24:00:00

# Submit it from the environment that holds both LAMMPS and nnp-uq, on a folder that the nodes share.
export OMP_NUM_THREADS=1
nnp-uq compile  # for this kind of processor, so that the ranks need not wait for it
mpirun lmp -in "$1"
