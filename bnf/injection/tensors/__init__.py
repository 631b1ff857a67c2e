"""The modalities for tensors of one shape. `Vectors` suits any tensor, and `pixels` specializes it for images."""
