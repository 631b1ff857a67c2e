"""Process-wide setup of the server: the memory allocator, library defaults and ZeroGPU."""

import ctypes
import os
import platform
import threading
import time

DEFAULT_ENVIRONMENT = {
    # PyTorch caches a kernel for each shape. The default capacity of 1,024 takes 700 MB more, and is no faster.
    "ONEDNN_PRIMITIVE_CACHE_CAPACITY": "256",
    "LRU_CACHE_CAPACITY": "256",
    # After each event, Gradio would summarise the last 10,000 for a monitoring page that is disabled.
    "GRADIO_ANALYTICS_CACHE_FREQUENCY": str(10**12),
}
TRIM_INTERVAL_SECONDS = 3
_M_ARENA_MAX = -8


def limit_memory() -> None:
    """Bound the libraries' caches, and make glibc use one arena and return free memory to the system.

    By default each thread's arena stays at its peak size, which adds up to gigabytes under load.
    """
    for name, value in DEFAULT_ENVIRONMENT.items():
        os.environ.setdefault(name, value)
    if platform.libc_ver()[0] != "glibc":
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_ARENA_MAX, 1)

    def trim_heap() -> None:
        while True:
            time.sleep(TRIM_INTERVAL_SECONDS)
            libc.malloc_trim(0)

    threading.Thread(target=trim_heap, name="bnf-trim", daemon=True).start()


def configure_zero_gpu() -> None:
    """On ZeroGPU, the only hardware of a free Space, run on the CPU alone. Call this before launching the app."""
    if not os.environ.get("SPACES_ZERO_GPU"):
        return
    import spaces

    from bnf.runtime.loading.device import hide_gpus

    spaces.GPU(lambda: None)  # ZeroGPU stops a Space that declares no GPU function.
    # `spaces` emulates a GPU and raises on any access to it, which libraries attempt once they detect one.
    hide_gpus()
