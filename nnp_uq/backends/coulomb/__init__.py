"""The Coulomb term, in float64 on the CPU, beside whichever back end runs the networks."""
