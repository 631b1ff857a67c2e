"""Tiny random models for tests of logic, and a way to run the command line in this process."""

import json
import os
from dataclasses import dataclass

import pytest
from hypothesis import settings

from bnf.cli import main

pytest_plugins = ["tests.endpoint"]
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def data_dir(tmp_path, monkeypatch):
    monkeypatch.setenv("BNF_DATA_DIR", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.fixture(autouse=True, scope="session")
def cache_dir(tmp_path_factory):
    """With `BNF_CACHE_DIR` set, the 8-bit graphs are reused between runs."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BNF_CACHE_DIR", os.environ.get("BNF_CACHE_DIR") or str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def save_random_model(tmp_path_factory):
    """Takes a transformers class name and its config options, and returns the directory of a random model."""
    # Imported here, so that a test run without models does not wait for them.
    import torch
    import transformers

    from bnf.runtime.loading.hub import load_tokenizer

    def save(class_name, tokenizer_name=None, **config_options):
        model_class, directory = getattr(transformers, class_name), tmp_path_factory.mktemp(class_name)
        torch.manual_seed(0)
        model_class(model_class.config_class(**config_options)).save_pretrained(directory)
        if tokenizer_name:
            load_tokenizer(tokenizer_name).save_pretrained(directory)
        return str(directory)

    return save


@pytest.fixture(scope="session")
def tiny_causal(save_random_model):
    """Not a GPT-2, so that nothing can rely on that architecture."""
    return save_random_model(
        "LlamaForCausalLM",
        "openai-community/gpt2",
        vocab_size=50257,
        hidden_size=16,
        intermediate_size=32,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.5,
        eos_token_id=50256,
    )


@pytest.fixture(scope="session")
def tiny_gpt2(save_random_model):
    return save_random_model("GPT2LMHeadModel", vocab_size=300, n_embd=128, n_layer=2, n_head=2, initializer_range=0.1)


@pytest.fixture(scope="session")
def tiny_llama(save_random_model):
    """Wide enough for the 8-bit engine, with grouped heads."""
    sizes = {"hidden_size": 128, "intermediate_size": 192, "num_attention_heads": 4, "num_key_value_heads": 2}
    return save_random_model("LlamaForCausalLM", vocab_size=300, num_hidden_layers=2, initializer_range=0.1, **sizes)


@pytest.fixture(scope="session")
def tiny_bart(save_random_model):
    sizes = {"vocab_size": 300, "d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    return save_random_model("BartForConditionalGeneration", init_std=1.0, **sizes)


@pytest.fixture(scope="session")
def tiny_t5(save_random_model):
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2}
    return save_random_model("T5ForConditionalGeneration", "google/flan-t5-small", decoder_start_token_id=0, **sizes)


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def records(self):
        return [json.loads(line) for line in self.out.splitlines()]


@pytest.fixture
def bnf(capsys, monkeypatch):
    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr("sys.argv", ["bnf", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return Outcome(exit_info.value.code, *capsys.readouterr())

    return run
