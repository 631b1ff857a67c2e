"""Continuous batching: concurrent callers share batches, with no effect on their outputs."""

import random
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context

import pytest
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from bnf.errors import BnfError
from bnf.runtime.concurrency import CANCEL_EVENT
from bnf.runtime.engines.decoder import extract_decoder
from bnf.runtime.engines.decoder_engine import DecoderEngine
from bnf.runtime.engines.generation import BatchGenerator, Request
from bnf.runtime.engines.onnx_session import OnnxSession
from bnf.runtime.engines.quantization import quantize_decoder
from bnf.runtime.engines.t5_engine import T5Engine
from bnf.runtime.engines.transformers_engine import MAX_CACHE_TOKENS, TransformersEngine
from bnf.runtime.loading.hub import load_model

NO_STOP_IDS = frozenset()


@pytest.fixture(params=["tiny_gpt2", "tiny_llama", "tiny_causal", "tiny_t5", "tiny_bart"])
def generator(request, monkeypatch):
    """Its `steps` record the requests that each step advances."""
    monkeypatch.setenv("BNF_PRECISION", "fp32")
    seq2seq = request.param in ("tiny_t5", "tiny_bart")
    model = load_model(
        AutoModelForSeq2SeqLM if seq2seq else AutoModelForCausalLM, request.getfixturevalue(request.param)
    )
    if request.param in ("tiny_gpt2", "tiny_llama"):
        engine = DecoderEngine(OnnxSession(quantize_decoder(extract_decoder(model, 1024))))
    elif request.param == "tiny_t5":
        engine = T5Engine(model)
    else:
        engine = TransformersEngine(model)
    generator, step = BatchGenerator(engine), engine.step
    generator.steps, generator.can_merge = [], request.param != "tiny_bart"

    def record_step(sequences):
        ready = step(sequences)
        generator.steps.append([sequence.request for sequence, _ in ready])
        return ready

    engine.step = record_step
    return generator


def restrict_vocabulary(_, logits):
    """Among thousands of nearly equiprobable tokens, float32 rounding alone would change the sample."""
    logits[30:] = -1e9


def create_request(seed, max_tokens=None, prompt_length=None):
    rng = random.Random(seed)
    prompt = rng.choices(range(3, 300), k=prompt_length or rng.choice([1, 2, 7, 30, 150]))
    return Request(
        prompt,
        max_tokens or rng.randint(1, 25),
        NO_STOP_IDS,
        temperature=0.7,
        seed=seed,
        logits_processor=restrict_vocabulary,
    )


def test_threads_get_the_outputs_that_they_would_get_alone(generator):
    calls = [[create_request(10 * call + n) for n in range(1 + call % 4)] for call in range(24)]
    alone = [[generator.generate([request])[0] for request in call] for call in calls]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(generator.generate, calls)) == alone


def test_equal_prompts_do_not_share_logits(generator):
    def ban_top_token(_, logits):
        logits[logits.argmax()] = -1e9

    request = Request([5, 6, 7], 3, NO_STOP_IDS, logits_processor=ban_top_token)
    assert generator.generate([request] * 3) == generator.generate([request]) * 3


def test_a_new_request_joins_a_running_batch_and_a_closed_stream_leaves_it(generator):
    long, short = create_request(1, 60), create_request(2, 9)
    first = generator.stream([long])
    next(first)
    generator.generate([short])
    assert ([long, short] in generator.steps or [short, long] in generator.steps) == generator.can_merge
    first.close()
    generator.steps.clear()
    generator.generate([short])
    assert not any(long in step for step in generator.steps)


def test_a_small_call_does_not_wait_for_a_large_one(generator):
    large = generator.stream([create_request(seed, 6, 5) for seed in range(600)])
    next(large)
    generator.generate([create_request(-1, 3, 5)])
    assert len({request.seed for step in generator.steps for request in step}) < 400


@pytest.mark.parametrize("generator", ["tiny_causal", "tiny_bart"], indirect=True)
def test_one_long_prompt_is_not_padded_into_a_full_batch(generator):
    generator.generate([create_request(0, 30, 5)] * 90 + [create_request(1, 30, 400)])
    padded = max(len(step) * len(request.prompt) for step in generator.steps for request in step)
    assert padded <= MAX_CACHE_TOKENS


@pytest.mark.parametrize("generator", ["tiny_gpt2", "tiny_llama"], indirect=True)
def test_decoding_continues_during_chunked_prefill(generator):
    running, long = create_request(0, 200, 5), create_request(1, 1, 400)
    stream = generator.stream([running])
    next(stream)
    generator.steps.clear()
    generator.generate([long])
    assert generator.steps.count([running]) >= 400 // OnnxSession.prefill_tokens


@pytest.mark.parametrize(
    "failing_request",
    [Request([10**7], 5, NO_STOP_IDS), Request([5], 5, NO_STOP_IDS, logits_processor=lambda *_: 1 / 0)],
    ids=["model", "logits_processor"],
)
def test_a_failing_request_affects_no_other(generator, failing_request):
    requests = [create_request(seed, 30) for seed in range(3)]
    expected, actual, running = generator.generate(requests), [[], [], []], generator.stream(requests)
    first_tokens = [next(running) for _ in range(4)]
    with pytest.raises(Exception, match=r"out of|division"):
        generator.generate([failing_request])
    for index, token in [*first_tokens, *running]:
        actual[index].append(token)
    assert actual == expected


def test_cancellation_takes_effect_at_the_next_step(generator):
    cancel_event, context = threading.Event(), copy_context()
    context.run(CANCEL_EVENT.set, cancel_event)
    request = Request([5], 50, NO_STOP_IDS, logits_processor=lambda tokens, _: len(tokens) == 3 and cancel_event.set())
    with pytest.raises(BnfError, match="stopped"):
        context.run(generator.generate, [request])
    assert len(generator.steps) == 4
