# Heat a crystal at constant pressure until it melts, within a budget of reference calls.
#   nnp-uq md crystal.xyz --reference emt --config workflows/melt.yaml -o runs/melt
integrator: npt
pressure: 0
temperature: 300
final_temperature: 1900
ramp_steps: 1500
steps: 5000
timestep: 4
max_calls: 200
