"""Projections onto polytopes and their gradients, as float64 Numba kernels."""
