"""A learned, checked instruction scheduler, and exact projection layers for PyTorch."""
