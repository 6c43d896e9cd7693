"""Fitting the Coulomb term, by least squares. The networks then learn what it leaves."""
