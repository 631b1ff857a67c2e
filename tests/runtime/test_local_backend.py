"""The local backend, on tiny random weights."""

import shutil
from pathlib import Path

import pytest

from bnf.errors import ModelError
from bnf.runtime.backends import BackendOptions, Prompt, load_backend
from bnf.runtime.tokens import Vocabulary

PROMPTS = [Prompt("A dog runs."), Prompt("Two cats are asleep on a warm roof.")]


@pytest.mark.parametrize("model", ["tiny_causal", "tiny_t5"])
def test_batched_unbatched_and_streamed_replies_are_equal_in_float32(request, monkeypatch, model):
    monkeypatch.setenv("BNF_PRECISION", "fp32")
    backend = load_backend(request.getfixturevalue(model), BackendOptions(max_tokens=5))
    batched = [reply for _, reply in backend.complete(PROMPTS)]
    assert [backend.complete_unbatched(prompt) for prompt in PROMPTS] == batched
    *partial, final = backend.stream(PROMPTS[0])
    assert (len(partial), final) == (5, batched[0])
    assert {(reply.usage.completion_tokens, reply.fault) for reply in batched} == {(5, "cut off at 5 tokens")}


def test_a_model_runs_in_8_bits_only_if_allowed_and_is_then_cached(save_random_model, tmp_path, monkeypatch):
    monkeypatch.setenv("BNF_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("bnf.runtime.engines.causal.allows_int8", lambda: True)
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = save_random_model("LlamaForCausalLM", "openai-community/gpt2", vocab_size=50257, **sizes)
    load_backend(model)
    assert not list(tmp_path.glob("int8-*"))

    options = BackendOptions(max_tokens=5, allow_int8=True)
    expected = list(load_backend(model, options).complete(PROMPTS))
    monkeypatch.setattr("bnf.runtime.backends.local.load_model", lambda *_: pytest.fail("The cache was not used."))
    assert list(load_backend(model, options).complete(PROMPTS)) == expected
    assert {reply.usage.completion_tokens for _, reply in expected} == {5}


def test_a_prompt_longer_than_the_context_is_a_clear_error(tiny_causal):
    with pytest.raises(ModelError, match=r"The prompt has 3,00\d tokens.*reads 2,048"):
        load_backend(tiny_causal).complete_unbatched(Prompt("dog " * 3000))


def test_only_the_chat_template_can_produce_special_tokens(tiny_causal, tmp_path):
    directory = Path(shutil.copytree(tiny_causal, tmp_path / "chat"))
    template = "{% for m in messages %}{{ m.role }}:{{ m.content }}<|endoftext|>{% endfor %}{{ enable_thinking }}"
    (directory / "chat_template.jinja").write_text(template)
    vocabulary, prompt = Vocabulary(str(directory)), Prompt("<|endoftext|>", "Be brief.", (("a", "b"),))
    ids = vocabulary.encode_chat(prompt.to_messages(), add_special_tokens=False, enable_thinking=False)
    assert vocabulary.decode(ids) == "system:Be brief.user:aassistant:buser:<|endoftext|>False"
    assert ids.count(vocabulary.tokenizer.eos_token_id) == 4
