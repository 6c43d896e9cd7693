# Workers as batch jobs, for `learn` and `label`:  --cluster workflows/slurm-cluster.yaml
queue_system: slurm  # or pbs
jobs: 10
cores: 16  # of each job
memory: 32GB
tasks: 2  # labels at a time in each job, which share its cores and memory
options:  # any argument of dask_jobqueue.SLURMCluster or PBSCluster
  walltime: "24:00:00"
  log_directory: worker-logs
  # queue: normal
  # account: my-project
  # interface: ib0
  # job_script_prologue: [module load vasp]
