"""`inject` on Hugging Face text models. They are tiny and random, so this tests the logic and the spelling model."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
import torch
import transformers

import bnf
from bnf.errors import InputError, ModelError
from bnf.injection.words import Example, KeptWords, WordDiagnosis, WordTrainingSet
from bnf.injection.words.candidates import MAX_CANDIDATES
from bnf.injection.words.features import analyze_texts
from bnf.injection.words.inverse import AS_TYPED, FIRST_CANDIDATE, OTHER_INDEX, FirstStage
from bnf.injection.words.spelling import load_spelling_model
from bnf.injection.words.text_model import create_text_model
from bnf.injection.words.training import assign_labels
from bnf.runtime.loading.hub import load_tokenizer
from bnf.runtime.loading.weights import Weights
from bnf.text.words import Span, apply_edits

NOUNS = ["film", "story", "ending", "music", "dialogue", "picture", "performance", "script"]
ADJECTIVES = ["wonderful", "terrible", "beautiful", "boring", "different", "strange", "disappointing", "perfect"]
TEMPLATES = ["The {} was {}.", "I think this {} is really {}", "What a {1} {0}!"]
SENTENCES = [template.format(*words) for *words, template in itertools.product(NOUNS, ADJECTIVES, TEMPLATES)]
TYPED, INTENDED = "The performence was beautifull.", "The performance was beautiful."


@pytest.fixture(scope="module")
def tokenizer():
    return load_tokenizer("openai-community/gpt2")


def create_encoder(width=16):
    torch.manual_seed(0)
    sizes = {"dim": width, "hidden_dim": 16, "n_layers": 2, "n_heads": 2, "max_position_embeddings": 64}
    return transformers.DistilBertForSequenceClassification(transformers.DistilBertConfig(vocab_size=50257, **sizes))


def create_causal():
    torch.manual_seed(0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(n_embd=8, n_layer=1, n_head=1))


LAYERS = {create_encoder: "distilbert.transformer.layer.0", create_causal: "transformer.h.0"}


@pytest.fixture(scope="module", params=[create_encoder, create_causal])
def guard(request, tokenizer):
    injected = bnf.inject(request.param(), layer=LAYERS[request.param], tokenizer=tokenizer)
    return injected.fit(SENTENCES[::2], steps=120, batch_size=64).calibrate(SENTENCES[1::2])


def test_a_misspelt_word_is_rejected_and_repaired(guard):
    wrong, right = guard.diagnose([TYPED, INTENDED])
    assert (wrong.ok, wrong.names) == (False, ["The", "performence", "was", "beautifull"])
    assert sorted(wrong.parts.argsort()[:2]) == [1, 3]
    assert right.itr > wrong.itr
    ascent = guard.repair([TYPED, INTENDED])
    assert (ascent.inputs[0], ascent.repaired) == ([TYPED, INTENDED], [INTENDED, INTENDED])
    assert ascent.itr[:, 0].tolist() == pytest.approx([wrong.itr, *[right.itr] * 4], abs=1e-4)


def test_a_text_scores_the_same_alone_and_in_any_batch(guard):
    [alone] = guard.diagnose(TYPED)
    together = guard.diagnose(pd.Series([SENTENCES[1] * 3, TYPED, "?"], index=[7, 3, 5]))
    assert together[1].parts == pytest.approx(alone.parts, abs=1e-4)
    assert together[2].itr == pytest.approx(1)


def test_saving_and_loading(guard, tokenizer, tmp_path):
    guard.save(tmp_path / "guard.safetensors")
    loaded = bnf.inject(guard.model, layer=guard.layers, tokenizer=tokenizer).load(tmp_path / "guard.safetensors")
    assert loaded.diagnose([TYPED])[0].to_dict() == guard.diagnose([TYPED])[0].to_dict()


def test_weights_for_other_evidence_are_refused(guard, tokenizer):
    settings = json.loads(json.dumps(guard.to_weights().settings))
    settings["settings"]["evidence"]["word"].reverse()
    with pytest.raises(ModelError, match="other evidence"):
        bnf.inject(guard.model, guard.layers, tokenizer=tokenizer).load_weights(
            Weights(guard.to_weights().tensors, settings)
        )


def test_a_diagnosis_survives_json_and_shows_text_as_text(guard):
    [diagnosis] = guard.diagnose(["The <b>performence</b> was perfect"])
    again = WordDiagnosis.from_dict(json.loads(json.dumps(diagnosis.to_dict())))
    assert (again.guesses, again.read_as) == (diagnosis.guesses, diagnosis.read_as)
    assert "→ performance" in again._repr_html_()
    assert "<b>" not in again._repr_html_()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "no texts"),
        (["Fine", None], "Item 1 is no text"),
        (["Fine", " "], "Text 1 is empty"),
        (pd.DataFrame({"text": ["Fine"]}), "a column of texts"),
        (["word " * 1100], "tokens; the limit is"),
    ],
)
def test_unusable_texts(guard, data, message):
    with pytest.raises(InputError, match=message):
        guard.diagnose(data)


def test_unsupported_models_and_data_raise(tokenizer, tiny_t5):
    with pytest.raises(InputError, match="not one vector for each token"):
        bnf.inject(create_encoder(), layer="classifier", tokenizer=tokenizer).fit(SENTENCES)
    with pytest.raises(InputError, match="get_encoder"):
        bnf.inject(transformers.AutoModel.from_pretrained(tiny_t5), layer="encoder", tokenizer=tokenizer)
    with pytest.raises(InputError, match="fast Hugging Face tokenizer"):
        bnf.inject(create_encoder(), layer=LAYERS[create_encoder], tokenizer=str.split)
    with pytest.raises(InputError, match="no English words"):
        bnf.inject(create_encoder(), layer=LAYERS[create_encoder], tokenizer=tokenizer).fit(["Дом в лесу"], corrupt=str)


def analyze_text(tokenizer, text):
    [analysis] = analyze_texts(
        create_text_model(create_encoder(), tokenizer, LAYERS[create_encoder]), load_spelling_model(), [text]
    )
    return analysis


@pytest.mark.parametrize(
    ("typed", "intended", "outcomes"),
    [
        ("The old libary", "The old library", ["", "", "library"]),
        ("Down inthe cellar", "Down in the cellar", ["", "in the", ""]),
        ("The base ment door", "The basement door", ["", "basement", "basement", ""]),
        ("In the the attic", "In the attic", ["", "the", "the", ""]),
        ("The qqqq door", "The cellar door", ["", "?", ""]),
    ],
)
def test_the_label_restores_the_intended_text(tokenizer, typed, intended, outcomes):
    analysis = analyze_text(tokenizer, typed)
    named = []
    for candidates, outcome in zip(analysis.candidates, assign_labels(analysis, intended), strict=True):
        special = {AS_TYPED: "", OTHER_INDEX: "?"}
        named.append(special[outcome] if outcome in special else candidates[outcome - FIRST_CANDIDATE].option.text)
    assert named == outcomes


def test_the_inverse_is_a_distribution_that_depends_on_the_states(tokenizer):
    features = analyze_text(tokenizer, "Ask @nite_owl about the libary").features
    stage = FirstStage(features.states.shape[1], 50257).eval()
    stage.fit_buffers(features, torch.randn(50257, 16))
    with torch.no_grad():
        outcomes = stage(features).exp()
        without_states = stage(features._replace(states=torch.zeros_like(features.states))).exp()
    assert outcomes.shape == (6, FIRST_CANDIDATE + MAX_CANDIDATES)
    assert outcomes.sum(1).numpy() == pytest.approx(np.ones(6))
    assert outcomes[1:3, AS_TYPED].tolist() == [1, 1]
    assert not torch.allclose(outcomes, without_states)


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("It doesnt' stop", "It doesn't stop"),
        ("It doesnt’", "It doesn’t"),
        ("'It doesnt' he said", "'It doesn't' he said"),
        ("'No,' it doesnt' stop", "'No,' it doesn't stop"),
        ("It does'nt stop", "It doesn't stop"),
    ],
)
def test_a_misplaced_apostrophe_moves_and_a_closing_quote_stays(tokenizer, typed, expected):
    analysis = analyze_text(tokenizer, typed)
    [candidate] = [one for candidates in analysis.candidates for one in candidates if one.option.text == "doesn't"]
    assert apply_edits(typed, [analysis.text.get_typed_edit(candidate)]) == expected


def test_a_kept_word_is_accepted_and_suggested(guard):
    spelling = guard.levels[guard.layers[0]].spelling
    diagnoses = guard.diagnose([TYPED, "The Khalessi's film was strange"])
    kept, suggested = (KeptWords(["PERFORMENCE", "Khaleesi"]).apply(one, spelling) for one in diagnoses)
    assert (kept.read_as, kept.parts[1]) == ("The performence was beautiful.", 1)
    assert suggested.read_as == "The Khaleesi's film was strange"
    assert np.exp(suggested.log_inverse[1]) + sum(guess.probability for guess in suggested.guesses[1]) <= 1 + 1e-6
    assert diagnoses[0].read_as == INTENDED


def test_fine_tuning_learns_only_the_judged_word(guard, tokenizer):
    tuned = bnf.inject(guard.model, guard.layers, tokenizer=tokenizer).load_weights(guard.to_weights())
    rehearsal = [Example(text.replace("beautiful", "beautifull"), text) for text in SENTENCES[::2]]
    examples = [*rehearsal, Example(TYPED, TYPED, judged_span=Span(4, 15))]
    tuned.fit(WordTrainingSet(examples, examples, load_spelling_model(), fine_tune=True), steps=60, batch_size=64)
    assert tuned.diagnose(TYPED)[0].read_as == "The performence was beautiful."
    assert guard.diagnose(TYPED)[0].read_as == INTENDED
