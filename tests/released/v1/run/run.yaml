format_version: 1
structure: ../start.xyz
steps: 3
temperature: 500.0
timestep: 4.0
integrator: langevin
friction: 0.01
model: ../counted.nnp
reference:
  calculator: ase.calculators.emt.EMT
  arguments: {}
charge: null
spin: null
threshold: 0.0
learn: true
replay: []
learning:
  rate: 0.005
  weight_decay: 0.015
  batch_atoms: 56
  energy_weight: 0.5
  stress_weight: 0.2
  regulariser: 0.1
  spectral_bound: 6.0
  steps: 3
  replay_frames: 512
  preset: default
interval: 1
seed: 0
backend: eager
device: auto
dtype: float32
inputs:
  structure: g21686c8f76a2923465293a924bd17752
  model: 0c6bf1bf73c818c8b3eaf6f066f587cee9f0d462c819babd025f69056a4a2924
