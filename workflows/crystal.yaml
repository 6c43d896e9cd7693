# A crystal's properties from nothing, and a model that matches them.
#   nnp-uq properties crystal.cif --reference calculators/gpaw-pbe.yaml --config workflows/crystal.yaml -o runs/crystal
supercell_atoms: 64  # for phonons and defects
max_atoms: 128  # Anything larger is left to the model.
temperature: 300
rounds: 6
max_calls: 500
