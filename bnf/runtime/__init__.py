"""Model loading, device and precision, generation and the training loop."""
