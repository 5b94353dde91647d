"""Differentiable projection layers for PyTorch."""
