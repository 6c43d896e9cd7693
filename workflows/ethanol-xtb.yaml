# A trial against tight binding, before spending DFT time. It needs the xtb extra.
#   nnp-uq md --config workflows/ethanol-xtb.yaml -o runs/ethanol
structure: ../examples/ethanol.xyz
reference: xtb
steps: 20000
temperature: 500
timestep: 0.5
tolerance: 0.25
