"""The decoder engine's 8-bit session against float32, its draft tokens, and its cached weights."""

import sys

import numpy as np
import pytest
import torch
import transformers
from transformers import AutoModelForCausalLM

from bnf.runtime.engines.causal import load_causal
from bnf.runtime.engines.decoder import extract_decoder
from bnf.runtime.engines.decoder_engine import DecoderEngine
from bnf.runtime.engines.generation import BatchGenerator, Request, SequenceState
from bnf.runtime.engines.onnx_session import OnnxSession
from bnf.runtime.engines.quantization import quantize_decoder
from bnf.runtime.engines.scoring import compute_log_probabilities
from bnf.runtime.engines.speculation import look_up_candidate
from bnf.runtime.engines.transformers_engine import TransformersEngine
from bnf.runtime.loading.adapters import add_adapter, extract_adapter
from bnf.runtime.loading.hub import load_model
from bnf.runtime.loading.weights import Weights
from bnf.title.model import StoryModel, get_writer_path, load_story_model

ROWS = [[5, 6, 7, 8, 9], [5, 6, 40, 8], [11, 3], list(range(100, 250))]
PROSE = (
    "The power went out at nine, and my sister said that we should wait in the kitchen. Somebody knocked twice. "
    "When I opened the door, the porch was empty, but 14 wet footprints led inside, past Mr. Okafor's boots."
)


@pytest.fixture(params=["tiny_gpt2", "tiny_llama"])
def base(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def load_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("BNF_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)

    def load_engine(base, name="a"):
        if not (path := tmp_path / f"{name}.safetensors").exists():
            extract_adapter(add_adapter(load_model(AutoModelForCausalLM, base), 2), base).save(path)
        return load_causal(path, Weights.load(path))

    return load_engine


def run_reference(base, row):
    """The log-probability of each token but the first, and the hidden states, by transformers alone."""
    output = load_model(AutoModelForCausalLM, base)(torch.tensor([row]), output_hidden_states=True)
    return output.logits[0].log_softmax(-1)[range(len(row) - 1), row[1:]].numpy(), torch.cat(output.hidden_states)


def test_scores_and_states_are_close_to_float32(load_engine, base):
    engine, row = load_engine(base), ROWS[3]
    scores, states = run_reference(base, row)
    assert isinstance(engine, DecoderEngine)
    assert np.abs(compute_log_probabilities(engine, [row], [1])[0] - scores).mean() < 0.1 * scores.std()
    [_, output] = engine.run([ROWS[0], row], [0, 0], layers=[1, 0])
    assert np.abs(output.states - states[[1, 0]].numpy()).mean() < 0.05 * states[1].std()


def test_scores_are_bitwise_independent_of_batch_and_chunking(load_engine, base):
    engine = load_engine(base)
    together = compute_log_probabilities(engine, ROWS, [1] * 4)
    for row, scores in zip(ROWS, together, strict=True):
        assert compute_log_probabilities(engine, [row], [1])[0] == scores
    for length in (3, 4, 140, 141, 90):  # Each reuses what the cache holds of the one before.
        sequence, ready = SequenceState(0, Request(ROWS[3][:length], 1, frozenset())), []
        while not ready:
            ready = engine.step([sequence])
        assert ready[0][1][ROWS[3][length]] == together[3][length - 1]


def test_a_text_past_the_last_position_is_refused_and_affects_no_other_row(load_engine, base):
    generator = BatchGenerator(load_engine(base))
    short = Request([5, 6], 10, frozenset())
    expected = generator.generate([short])
    with pytest.raises(IndexError, match="1024 positions"):
        generator.generate([Request([7] * 1020, 10, frozenset())])
    assert generator.generate([short]) == expected


def test_massive_activations_stay_in_float32(tiny_llama):
    network = load_model(AutoModelForCausalLM, tiny_llama)
    decoder = extract_decoder(network)
    assert not any("outlier" in name for name in quantize_decoder(decoder).tensors)
    # Token 0 alone has a nonzero feature 0, which drives one neuron of the first MLP.
    body = network.model
    body.embed_tokens.weight[:, 0], body.embed_tokens.weight[0, 0], body.layers[0].self_attn.o_proj.weight[0] = 0, 50, 0
    for projection in (body.layers[0].mlp.gate_proj, body.layers[0].mlp.up_proj):
        projection.weight[7] = 10 * torch.eye(128)[0]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "randint", lambda *_, **__: torch.arange(64).view(2, 32))
        quantized = quantize_decoder(extract_decoder(network))
    assert quantized.tensors["0.mlp_out.outlier_channels"].tolist() == [7]
    engine, row = DecoderEngine(OnnxSession(quantized)), [0, 5, 6]
    expected = network(torch.tensor([row]), output_hidden_states=True).hidden_states[1][0, 0].numpy()
    [alone], [together] = engine.run([row[:1]], [0], [1]), engine.run([row], [0], [1])
    assert np.abs(alone.states[0, 0] - expected).mean() < 0.005 * expected.std()
    assert np.array_equal(alone.states[0, 0], together.states[0, 0])


def test_adjacent_integer_weights_cannot_saturate_16_bits(base):
    quantized = quantize_decoder(extract_decoder(load_model(AutoModelForCausalLM, base)))
    matrices = [tensor.int() for name, tensor in quantized.tensors.items() if name.endswith("integers")]
    assert 120 * 255 < max(255 * (matrix[::2] + matrix[1::2]).abs().max() for matrix in matrices) < 2**15


@pytest.mark.parametrize(
    ("text", "expected"),
    [([4], (0, 0)), ([1, 2, 1, 3, 1], (3, 1)), ([7, 1, 2, 1, 3, 7, 1], (2, 2)), ([5] * 9, (5, 4))],
)
def test_lookup_takes_the_latest_of_the_longest_matches(text, expected):
    assert look_up_candidate(text) == expected


def generate_and_count_passes(engine, requests):
    passes, run = [], engine.session.run
    engine.session.run = lambda *arguments, **options: passes.append(None) or run(*arguments, **options)
    return BatchGenerator(engine).generate(requests), len(passes)


def test_ngram_drafts_save_passes_and_change_no_token(load_engine, base):
    def allow_few_tokens(_, logits):
        logits[3:] = -np.inf

    requests = [Request([5, 6], 80, frozenset(), temperature=1.0, logits_processor=allow_few_tokens)]
    outputs, pass_count = generate_and_count_passes(load_engine(base), requests)
    plain = load_engine(base)
    plain.session.benefits_from_drafts = False
    assert generate_and_count_passes(plain, requests) == (outputs, 80)
    assert pass_count < 70


def test_ngram_drafts_learn_from_earlier_sequences(load_engine, tiny_llama):
    engine, requests = load_engine(tiny_llama), [Request([5, 6], 40, frozenset())]
    pass_counts = [generate_and_count_passes(engine, requests)[1] for _ in range(3)]
    assert pass_counts[2] < 0.5 * pass_counts[0]


def test_another_architecture_falls_back_with_a_warning_and_keeps_its_logit_scale(
    load_engine, tmp_path, monkeypatch, caplog
):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.GraniteConfig(vocab_size=300, logits_scaling=8.0, initializer_range=0.5, **sizes)
    torch.manual_seed(0)
    transformers.GraniteForCausalLM(config).save_pretrained(granite := str(tmp_path / "granite"))
    assert isinstance(load_engine(granite), TransformersEngine)
    assert "slower transformers engine, because it is a granite model" in caplog.text
    monkeypatch.setenv("BNF_PRECISION", "fp32")
    scores, _ = run_reference(granite, ROWS[3])
    assert compute_log_probabilities(load_engine(granite), [ROWS[3]], [1])[0] == pytest.approx(scores, abs=1e-3)


def test_a_missing_onnxruntime_falls_back_despite_cached_weights(load_engine, tiny_gpt2, monkeypatch, caplog):
    load_engine(tiny_gpt2)
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert isinstance(load_engine(tiny_gpt2), TransformersEngine)
    assert "onnxruntime is not installed" in caplog.text


def test_a_small_head_size_falls_back(load_engine, tiny_causal, caplog):
    assert isinstance(load_engine(tiny_causal), TransformersEngine)
    assert "head size, 8, is not a multiple of 16" in caplog.text


def test_quantized_weights_are_cached_rebuilt_and_evicted(load_engine, tiny_gpt2, tmp_path):
    def compute_scores():
        return compute_log_probabilities(load_engine(tiny_gpt2), ROWS, [1] * 4)

    expected = compute_scores()
    [cached] = (tmp_path / "cache").iterdir()
    written = cached.stat().st_mtime_ns
    assert (compute_scores(), cached.stat().st_mtime_ns) == (expected, written)
    cached.write_bytes(b"damaged")
    assert compute_scores() == expected
    assert all(isinstance(load_engine(tiny_gpt2, name), DecoderEngine) for name in "bcd")
    assert (len(list(cached.parent.iterdir())), cached.exists()) == (3, False)


def test_a_cache_that_cannot_be_written_is_no_error(load_engine, tiny_gpt2, tmp_path):
    (tmp_path / "cache").write_text("not a directory")
    assert isinstance(load_engine(tiny_gpt2), DecoderEngine)


@pytest.mark.slow
@pytest.mark.parametrize("writer", ["default", "paper"])
def test_the_shipped_writers_stay_within_a_tenth_of_a_nat(writer, monkeypatch):
    def compute_scores(model):
        prefix = model.prompts.encode_title_prefix() + model.prompts.encode_line("The visitor")
        return np.array(model.score_continuations([prefix], [PROSE]))

    quantized = compute_scores(load_story_model(get_writer_path(writer=writer)))
    monkeypatch.setenv("BNF_PRECISION", "fp32")
    assert np.abs(quantized - compute_scores(StoryModel(get_writer_path(writer=writer)))).mean() < 0.1
