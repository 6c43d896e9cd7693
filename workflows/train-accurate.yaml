# The larger network, trained for an hour.
#   nnp-uq train data.xyz --config workflows/train-accurate.yaml -o model.nnp
preset: accurate
minutes: 60
