"""ZeroGPU has PyTorch's CUDA build. This gives a CPU build the three names that importing `spaces` needs."""

import torch

if torch.version.cuda is None:
    torch.version.cuda = "13.0"
    torch._C._cuda_init = None  # `spaces` replaces it.
    torch.cuda._is_in_bad_fork = bool  # It must return False and, unlike the CPU build's, be picklable.
