"""Base models, our weight files, the device and its precision."""
