"""The choice of the default writer, on a fake CUDA device."""

from unittest.mock import Mock

import pytest
import torch

from bnf.runtime.loading.weights import SHIPPED_DIRECTORY
from bnf.story import writer
from bnf.ui.services import Services, Settings

BEST, SMALLER = writer.GPU_WRITERS


@pytest.fixture
def set_free_gigabytes(monkeypatch):
    """Each loader is replaced by a function that names its writer."""
    for name in ("SPACES_ZERO_GPU", "BNF_PRECISION"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr(writer, "_load_chat_writer", str)
    monkeypatch.setattr("bnf.story.tuned_writer.load_tuned_writer", lambda _: "tuned")
    uncached = writer._select_default_writer.__wrapped__
    monkeypatch.setattr(writer, "_select_default_writer", writer.cache_with_lock(uncached))

    def set_free_gigabytes(gigabytes, has_bfloat16=True):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gigabytes is not None)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda **_: has_bfloat16)
        monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (gigabytes * 1e9, 80e9))

    return set_free_gigabytes


@pytest.mark.parametrize(
    ("gigabytes", "has_bfloat16", "expected"),
    [(None, True, "tuned"), (8, True, "tuned"), (11, True, SMALLER), (11, False, "tuned"), (13, True, BEST)],
)
def test_the_default_depends_on_free_gpu_memory(set_free_gigabytes, gigabytes, has_bfloat16, expected):
    set_free_gigabytes(gigabytes, has_bfloat16)
    assert writer.load_writer() == expected


def test_the_default_does_not_change_when_loading_uses_up_memory(set_free_gigabytes):
    for gigabytes in (11, 2):
        set_free_gigabytes(gigabytes)
        assert writer.load_writer() == SMALLER


def test_an_explicit_writer_or_weights_directory_overrides_the_default(set_free_gigabytes):
    set_free_gigabytes(40)
    assert [writer.load_writer(writer="default"), writer.load_writer(SHIPPED_DIRECTORY)] == ["tuned"] * 2


def test_zero_gpu_keeps_the_built_in_writer(set_free_gigabytes, monkeypatch):
    set_free_gigabytes(40)
    monkeypatch.setenv("SPACES_ZERO_GPU", "1")
    assert writer.load_writer() == "tuned"


def test_a_study_keeps_the_built_in_writer(set_free_gigabytes, monkeypatch):
    set_free_gigabytes(40)
    built_in = Mock()
    monkeypatch.setattr("bnf.story.tuned_writer.load_tuned_writer", lambda _: built_in)
    assert Services(Settings(study="default")).writer() is built_in
