"""The modality for images."""
