"""Trained networks at work: features, ONNX inference and the shipped weights. No PyTorch."""

import os

# ONNX Runtime otherwise stores a device identifier and uploads usage events. It reads this once, so
# it has to be set before the import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
