#!/bin/bash
# A run that outlasts its jobs. Its arguments are those of `nnp-uq md`:
#   sbatch workflows/slurm-md.sh --config workflows/ammonia.yaml -o runs/ammonia
# It asks for its cores as tasks, since a reference's mpirun starts no more ranks than that.
#SBATCH --nodes=1
#SBATCH --ntasks=8
#SBATCH --mem=16G
#SBATCH --time=24:00:00
#SBATCH --requeue
#SBATCH --open-mode=append

# The run pauses by itself before this time, which Slurm sets from version 23.02 on.
: "${SLURM_JOB_END_TIME:=$(SLURM_TIME_FORMAT=%s squeue --noheader --jobs "$SLURM_JOB_ID" --format %e)}"
export SLURM_JOB_END_TIME
nnp-uq md "$@"
status=$?
if [ "$status" -eq 75 ]; then
    exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
