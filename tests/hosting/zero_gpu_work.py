"""Each kind of work that the app does, in a process that `spaces` takes for ZeroGPU's. It fails if CUDA is touched."""

import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest
import spaces  # noqa: F401 (Importing it is what fakes a GPU.)
import torch

import bnf
from bnf.runtime.seeding import use_seed
from bnf.ui.process import configure_zero_gpu
from bnf.vision.guard import load_guard
from bnf.vision.photos import example_photo


def run_library_defaults():
    """What a library does unasked when it believes in a GPU."""
    with torch.random.fork_rng():
        weight = torch.ones(1, requires_grad=True)
        weight.sum().backward()
        torch.optim.Adam([weight]).step()


def run_features():
    guard = load_guard()
    guard.denoise(guard.corrupt(example_photo("Cat"), "fgsm"), force=True)
    bnf.check_title("The littllle dog")
    bnf.write_story("The little dog", length="short", seed=0)
    bnf.audit([("A dog runs.", "An animal moves.")], budget=2)


def main():
    with pytest.raises((RuntimeError, AssertionError), match="CUDA"):
        run_library_defaults()
    with use_seed(0):
        assert torch.cuda.is_available()

    cuda_init_stacks = []  # Recorded, since a library could swallow the error.
    torch.cuda._lazy_init = torch._C._cuda_init = lambda: cuda_init_stacks.append("".join(traceback.format_stack()))
    configure_zero_gpu()
    run_library_defaults()
    with ThreadPoolExecutor(1) as worker:  # The app's models never run on the main thread.
        worker.submit(run_features).result()
    assert not cuda_init_stacks, cuda_init_stacks[0]


if __name__ == "__main__":
    main()
