"""Data sets, networks, fitting and evaluation. Needs the `train` extra."""
