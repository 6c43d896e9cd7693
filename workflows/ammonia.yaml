# The demo: ammonia learned from nothing against DFT.
#   nnp-uq md --config workflows/ammonia.yaml -o runs/ammonia
structure: ../examples/ammonia.xyz
reference: pbe/def2-svp
steps: 10000
temperature: 500
timestep: 0.5
tolerance: 0.1
