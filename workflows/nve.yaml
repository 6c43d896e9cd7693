# Energy-conserving dynamics with a trained model, which stops if the model is out of its depth.
#   nnp-uq md start.xyz --model model.nnp --config workflows/nve.yaml -o runs/nve
integrator: nve
steps: 20000
temperature: 300
timestep: 0.5
threshold: 0.1
