"""The pytest plugin behind `make quick`: `pytest -p tests.quick` runs only the tests that need no expensive resource.

It deselects the tests marked `slow`, and skips any other test at the moment that it starts a browser or a Python
subprocess, opens shipped or downloaded weights, or trains a model. It must be loaded with `-p`, before other modules
import the functions that it replaces.
"""

import subprocess
import sys
from pathlib import Path

import playwright.sync_api
import pytest
import safetensors
from huggingface_hub.constants import HF_HUB_CACHE
from hypothesis import settings
from torch.optim.optimizer import register_optimizer_step_pre_hook

EXPENSIVE_WEIGHT_DIRECTORIES = (Path(__file__).parents[1] / "bnf" / "weights", Path(HF_HUB_CACHE))
_safe_open = safetensors.safe_open
_skip_reasons = []


def _request_skip(reason):
    _skip_reasons.append(reason)
    pytest.skip(reason)


def _open_test_weights(filename, *arguments, **options):
    if any(Path(filename).is_relative_to(directory) for directory in EXPENSIVE_WEIGHT_DIRECTORIES):
        _request_skip("opens shipped or downloaded weights")
    return _safe_open(filename, *arguments, **options)


class _NonPythonProcess(subprocess.Popen):
    def __init__(self, args, *arguments, **options):
        if isinstance(args, list | tuple) and args[0] == sys.executable:
            _request_skip("starts a Python subprocess")
        super().__init__(args, *arguments, **options)


safetensors.safe_open = _open_test_weights
subprocess.Popen = _NonPythonProcess
playwright.sync_api.sync_playwright = lambda: _request_skip("starts a browser")
register_optimizer_step_pre_hook(lambda *_: _request_skip("trains a model"))


def pytest_configure(config):
    config.option.markexpr = "not slow"
    settings.register_profile("quick", derandomize=True, deadline=None, max_examples=20)
    settings.load_profile("quick")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    """Skip again at the end, since the code under test may catch `BaseException`, as `bnf.cli.main` does."""
    _skip_reasons.clear()
    try:
        return (yield)
    finally:
        if _skip_reasons:
            pytest.skip(_skip_reasons[0])


pytest_runtest_setup = pytest_runtest_call
