# Methanol from nothing, in rounds:  nnp-uq learn --config workflows/methanol-rounds.yaml -o runs/methanol
structures: [../examples/methanol.xyz]
reference: pbe/def2-svp
temperatures: [300, 600]
batch: 10
