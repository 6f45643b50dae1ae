"""From PyTorch models to 8-bit ONNX graphs, and back."""
