"""Trained networks at work: features, ONNX inference and the shipped weights. No PyTorch."""
