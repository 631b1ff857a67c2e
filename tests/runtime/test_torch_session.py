"""The GPU path's logic on the CPU: the static cache, padded shapes and replayed graphs."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
from torch.fx.experimental.proxy_tensor import make_fx

from bnf.runtime.engines import torch_session
from bnf.runtime.engines.decoder import extract_decoder, is_supported
from bnf.runtime.engines.decoder_engine import DecoderEngine
from bnf.runtime.engines.generation import BatchGenerator, Request
from bnf.runtime.engines.torch_session import TorchSession
from bnf.runtime.loading.device import allows_int8, get_decoder_device, get_default_device

SIZES = {"vocab_size": 300, "hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 6, "pad_token_id": 0}
LLAMA_SIZES = SIZES | {"intermediate_size": 64, "num_key_value_heads": 2, "initializer_range": 0.2}
CONFIGS = {
    "gpt2": SIZES | {"initializer_range": 0.2},
    "llama": LLAMA_SIZES | {"head_dim": 16},
    "mistral": LLAMA_SIZES | {"sliding_window": None},
    "qwen2": LLAMA_SIZES,
    "smollm3": LLAMA_SIZES | {"no_rope_layer_interval": 2},
}


def create_network(model_type, **overrides):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **CONFIGS[model_type] | overrides)
    assert is_supported(config)
    network = transformers.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in network.parameters():
        if parameter.ndim == 1:  # Biases and gains are initialized to constants, which would hide errors.
            parameter += 0.2 * torch.randn_like(parameter)
    return network


class TraceRecorder:
    """Like a CUDA graph, a trace replays tensor operations on fixed buffers and runs no Python."""

    def __call__(self, forward):
        return make_fx(forward)()


def create_engine(network, create_recorder=None):
    return DecoderEngine(TorchSession(extract_decoder(network), torch.device("cpu"), torch.float32, create_recorder))


def assert_steps_match_transformers(network, engine, prompt_lengths, thread_count):
    generator = BatchGenerator(engine)

    def check_request(seed):
        rng, logits = random.Random(seed), []
        prompt = rng.choices(range(300), k=prompt_lengths[seed])
        request = Request(
            prompt, rng.randint(1, 12), frozenset(), 1.0, seed=seed, logits_processor=lambda _, x: logits.append(x)
        )
        [output] = generator.generate([request])
        expected = network(torch.tensor([prompt + output[:-1]])).logits[0, len(prompt) - 1 :].log_softmax(-1)
        np.testing.assert_allclose(logits, expected, atol=1e-3)

    with ThreadPoolExecutor(thread_count) as pool:
        list(pool.map(check_request, range(len(prompt_lengths))))


@pytest.mark.parametrize("model_type", CONFIGS)
def test_rows_that_join_and_leave_match_transformers(model_type):
    network = create_network(model_type)
    assert_steps_match_transformers(network, create_engine(network), [1, 2, 7, 70, 3, 30, 1, 5, 130, 4], 5)


@pytest.mark.parametrize("model_type", CONFIGS)
def test_scores_and_states_match_transformers(model_type):
    network, rows = create_network(model_type), [[5, 6, 7, 8, 9], [5, 6, 40], [11]]
    for row, output in zip(rows, create_engine(network).run(rows, [1] * 3, [1, 0]), strict=True):
        expected = network(torch.tensor([row]), output_hidden_states=True)
        np.testing.assert_allclose(output.predictions[0], expected.logits[0, -1].log_softmax(-1), atol=1e-4)
        np.testing.assert_allclose(output.states, torch.cat(expected.hidden_states)[[1, 0]], atol=1e-4)


@pytest.mark.slow
def test_replayed_graphs_survive_the_growth_of_the_cache():
    network = create_network("llama", num_hidden_layers=1)
    engine = create_engine(network, TraceRecorder)
    assert_steps_match_transformers(network, engine, [64, 576, 64], 1)


def test_a_workload_records_few_graphs():
    recorded = []
    engine = create_engine(create_network("llama"), lambda: lambda forward: recorded.append(forward) or forward)
    BatchGenerator(engine).generate([Request([seed] * (1 + seed % 9), 1 + seed, frozenset()) for seed in range(40)])
    assert len(recorded) <= 8


def test_free_memory_limits_the_slots(monkeypatch):
    slot_bytes = 2 * 2 * 2 * torch_session.NOMINAL_CAPACITY * 16 * 4
    monkeypatch.setattr(torch_session, "get_free_memory", lambda _: 3.5 * slot_bytes / 0.4)
    engine = create_engine(network := create_network("llama"))
    assert engine.max_batch_size == 3
    assert_steps_match_transformers(network, engine, [3] * 6, 6)


def test_decoders_use_mps_where_it_is_present(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: True)
    assert (get_decoder_device().type, get_default_device().type, allows_int8()) == ("mps", "cpu", False)
