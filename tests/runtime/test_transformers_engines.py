"""The engines that audits use give the tokens of transformers' own `generate`, on tiny random models."""

import copy
import random

import pytest
import torch
import transformers

from bnf.runtime.engines.generation import BatchGenerator, Request
from bnf.runtime.engines.t5_engine import T5Engine
from bnf.runtime.engines.transformers_engine import TransformersEngine

VOCABULARY_SIZE = 50


@pytest.fixture(autouse=True)
def force_float32(monkeypatch):
    monkeypatch.setenv("BNF_PRECISION", "fp32")
    torch.manual_seed(0)


def create_t5(**options):
    sizes = {"d_model": 32, "d_kv": 8, "d_ff": 64, "num_layers": 2, "num_heads": 4, "vocab_size": VOCABULARY_SIZE}
    config = transformers.T5Config(**sizes, decoder_start_token_id=0, initializer_factor=3.0, **options)
    return transformers.T5ForConditionalGeneration(config).eval()


def create_llama():
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 4}
    config = transformers.LlamaConfig(**sizes, num_key_value_heads=2, vocab_size=VOCABULARY_SIZE, initializer_range=0.5)
    return transformers.LlamaForCausalLM(config).eval()


def create_requests(count, prefix=()):
    """Prompt and output lengths vary, so that rows are admitted and retired at different steps."""
    rng = random.Random(0)
    prompts = [[*prefix, *rng.choices(range(3, VOCABULARY_SIZE), k=rng.randint(1, 25))] for _ in range(count)]
    return [Request(prompt, rng.randint(1, 9), frozenset()) for prompt in prompts]


def generate_reference(model, request):
    [row] = model.generate(torch.tensor([request.prompt]), max_new_tokens=request.max_tokens, eos_token_id=None)
    return row[-request.max_tokens :].tolist()


@pytest.mark.parametrize("feed_forward", ["relu", "gated-gelu"])
def test_t5_matches_generate(feed_forward):
    model, requests = create_t5(feed_forward_proj=feed_forward), create_requests(40)
    engine = T5Engine(copy.deepcopy(model))
    engine.max_batch_size = 16
    outputs = BatchGenerator(engine).generate(requests)
    assert outputs == [generate_reference(model, request) for request in requests]
    assert len({tuple(output) for output in outputs}) > 20


def test_t5_sequences_recover_after_another_callers_error():
    model, requests = create_t5(), create_requests(6)
    generator = BatchGenerator(T5Engine(copy.deepcopy(model)))
    stream = generator.stream(requests)
    tokens = [next(stream) for _ in range(8)]
    with pytest.raises(IndexError):
        generator.generate([Request([VOCABULARY_SIZE + 1], 3, frozenset())])
    tokens += stream
    for index, request in enumerate(requests):
        assert [token for row, token in tokens if row == index] == generate_reference(model, request)


def test_the_prefix_cache_saves_prefill_and_changes_no_output():
    model, prefix = create_llama(), list(range(3, 43))
    requests = create_requests(12, prefix)
    engine, token_counts = TransformersEngine(copy.deepcopy(model), share_prefix=True), []
    engine.model.get_input_embeddings().register_forward_hook(
        lambda _, inputs, __: token_counts.append(inputs[0].numel())
    )
    generator = BatchGenerator(engine)
    assert generator.generate(requests) == [generate_reference(model, request) for request in requests]
    assert sum(token_counts) < sum(len(request.prompt) for request in requests)
    other_requests = [*create_requests(3), *create_requests(3, prefix[:20]), *requests[:2]]
    assert generator.generate(other_requests) == [generate_reference(model, request) for request in other_requests]
