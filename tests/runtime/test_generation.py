import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

from bnf.runtime.engines.causal import center_output_embedding
from bnf.runtime.engines.generation import BatchGenerator, Request
from bnf.runtime.engines.scoring import compute_log_probabilities
from bnf.runtime.engines.transformers_engine import TransformersEngine
from bnf.runtime.loading.hub import load_model
from bnf.runtime.tokens import Vocabulary

PROMPTS = [[5, 6, 7, 8, 9], [11, 3], [5, 6, 7, 8, 9], [40, 41, 42]]
NO_STOP_IDS = frozenset()


def create_generator(model):
    return BatchGenerator(TransformersEngine(model))


@pytest.fixture(autouse=True)
def force_float32(monkeypatch):
    monkeypatch.setenv("BNF_PRECISION", "fp32")


@pytest.fixture
def causal(tiny_causal):
    return load_model(AutoModelForCausalLM, tiny_causal)


@pytest.mark.parametrize("name", ["tiny_causal", "tiny_t5", "tiny_bart"])
def test_batched_greedy_decoding_matches_transformers(name, causal, request):
    model = causal if name == "tiny_causal" else load_model(AutoModelForSeq2SeqLM, request.getfixturevalue(name))
    model.generation_config.forced_eos_token_id = None
    lengths = [3, 9, 6, 2]
    outputs = create_generator(model).generate(
        [Request(*pair, NO_STOP_IDS) for pair in zip(PROMPTS, lengths, strict=True)]
    )
    for prompt, length, output in zip(PROMPTS, lengths, outputs, strict=True):
        expected = model.generate(torch.tensor([prompt]), max_new_tokens=length, do_sample=False, eos_token_id=None)
        assert output == expected[0, -length:].tolist()


def test_a_seed_gives_the_same_sample_whatever_shares_the_batch(causal):
    target, *others = (Request(prompt, 8, NO_STOP_IDS, temperature=1, seed=seed) for seed, prompt in enumerate(PROMPTS))
    [alone], together = (
        create_generator(causal).generate([target]),
        create_generator(causal).generate([*others, target]),
    )
    assert together[-1] == alone
    assert together[1] != alone


def test_logits_processor_and_stop_tokens(causal):
    def force_next_id(tokens, logits):
        logits[100 + len(tokens)] += 1000

    assert create_generator(causal).generate([Request([1], 9, frozenset([103]), logits_processor=force_next_id)]) == [
        [100, 101, 102]
    ]


def test_log_probabilities_match_a_plain_pass_even_when_centered(causal):
    expected = [
        causal(torch.tensor([row])).logits[0, :-1].log_softmax(-1)[range(len(row) - 1), row[1:]] for row in PROMPTS
    ]
    actual = compute_log_probabilities(TransformersEngine(center_output_embedding(causal)), PROMPTS, [1, 1, 3, 2])
    for row, reference, start in zip(actual, expected, [1, 1, 3, 2], strict=True):
        assert row == pytest.approx(reference[start - 1 :].tolist(), abs=1e-4)


def test_special_token_text_stays_text(tiny_causal, tiny_t5):
    assert 50256 not in Vocabulary(tiny_causal).encode_ids("a <|endoftext|> b")
    assert Vocabulary(tiny_t5).encode_ids("a </s> b", add_special_tokens=True).count(1) == 1
