"""Each `bnf train` command, on tiny random models, gives weights that `--weights` loads."""

import itertools
import random
import shutil
from pathlib import Path

import pandas as pd
import pytest
from transformers import AutoModelForSeq2SeqLM, BertConfig, BertForSequenceClassification

from bnf.explain.judging.judge import TextPair
from bnf.explain.judging.verifier import load_verifier
from bnf.runtime.loading.adapters import add_adapter, extract_adapter
from bnf.runtime.loading.hub import load_model, load_tokenizer
from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.study.feedback import Feedback, WordDecision
from bnf.study.store import Store

NOUNS = ["cellar", "attic", "garden", "kitchen", "forest", "chapel", "harbor", "tunnel", "mirror", "window", "stair"]


@pytest.fixture
def explanations(tmp_path):
    templates = {
        "entailment": "A {} is a place.",
        "neutral": "Not all {}s are dark.",
        "contradiction": "A {} is not a lake.",
    }
    rows = [
        {
            "gold_label": label,
            "Sentence1": f"A man is in a {noun}.",
            "Sentence2": "He is there.",
            "Explanation_1": text.format(noun),
        }
        for noun in NOUNS
        for label, text in templates.items()
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "esnli.csv", index=False)
    return tmp_path / "esnli.csv"


@pytest.fixture
def stories(tmp_path):
    rng = random.Random(0)
    rows = []
    for first, second in itertools.permutations(NOUNS, 2):
        story = " ".join(f"I could hear the {noun}." for noun in rng.sample(NOUNS, 9))
        rows.append({"title": f"The {first} by the {second}", "story": story})
    pd.DataFrame(rows).to_json(tmp_path / "stories.jsonl", orient="records", lines=True)
    return tmp_path / "stories.jsonl"


def check_title_with_both_weights(bnf, weights):
    [trained] = bnf("title", "The cellar", "--json", "--weights", weights).records
    [shipped] = bnf("title", "The cellar", "--json").records
    return trained, shipped


def test_story(bnf, tmp_path, tiny_causal, stories):
    (tmp_path / "misspellings.csv").write_text("wrong,right\nceller,cellar\nkitchin,kitchen\nmiror,mirror\n")
    command = ["train", "story", "--data", stories, "--out", tmp_path / "w", "--base", tiny_causal, "--scale", 0.002]
    command += ["--misspellings", tmp_path / "misspellings.csv"]
    assert bnf(*command, "--terms", "Made up for a test.").status == 0
    for name in ("writer", "spelling", "title_check"):
        assert "Made up for a test." in (tmp_path / f"w/{name}.md").read_text()
    assert "titles flagged with a made-up error" in (tmp_path / "w/title_check.md").read_text()
    trained, shipped = check_title_with_both_weights(bnf, tmp_path / "w")
    assert trained["itr"] < shipped["itr"]
    assert "already exists" in bnf(*command).err


@pytest.mark.slow
def test_feedback_fine_tunes_the_shipped_check(bnf, tmp_path, stories):
    command = ["train", "story", "--data", stories, "--out", tmp_path / "w", "--scale", 0.004, "--feedback", tmp_path]
    assert "need --check-only" in bnf(*command).err
    assert "no kept words" in bnf(*command, "--check-only").err
    title = "The Suprize"
    Feedback(Store(tmp_path)).record_decision("title", WordDecision(text=title, start=4, end=11), "page")
    assert bnf(*command, "--check-only").status == 0
    [tuned], [shipped] = (
        bnf("title", title, "--json", *option).records for option in (["--weights", tmp_path / "w"], [])
    )
    assert (tuned["ok"], shipped["ok"]) == (True, False)
    assert not bnf("title", "The Hauntd House", "--json", "--weights", tmp_path / "w").records[0]["ok"]


def test_a_check_for_the_gpt2_writer_of_an_earlier_release(bnf, tmp_path, stories):
    directory = tmp_path / "w"
    directory.mkdir()
    shutil.copy(find_weights_file("story"), directory)
    assert bnf("train", "story", "--check-only", "--data", stories, "--out", directory, "--scale", 0.002).status == 0
    assert Weights.load(directory / "title_check.safetensors").settings["base"] == "openai-community/gpt2"
    assert set(Weights.load(directory / "story_levels.safetensors").settings["itr_thresholds"]) == {
        "storyline",
        "story",
    }
    trained, shipped = check_title_with_both_weights(bnf, directory)
    assert trained["itr"] != shipped["itr"]


def test_explain(bnf, tmp_path, tiny_t5, explanations):
    assert (
        bnf(
            "train", "explain", "--data", explanations, "--out", tmp_path / "w", "--base", tiny_t5, "--scale", 0.002
        ).status
        == 0
    )
    outcome = bnf(
        "audit",
        explanations,
        "--out",
        tmp_path / "a",
        "--limit",
        1,
        "--budget",
        2,
        "--weights",
        tmp_path / "w",
        "--json",
    )
    assert outcome.records[0]["model"].startswith(tiny_t5)


def test_hardening_continues_from_an_explainer_and_refuses_an_audit_of_other_rows(bnf, tmp_path, tiny_t5, explanations):
    start, audited = tmp_path / "start", tmp_path / "audit"
    start.mkdir()
    adapter = add_adapter(load_model(AutoModelForSeq2SeqLM, tiny_t5), rank=2)
    extract_adapter(adapter, tiny_t5).save(start / "explainer.safetensors")
    shutil.copytree(Path(__file__).parent / "released/0.2.0/audit", audited)
    command = ["train", "explain", "--from-audit", audited, "--data", explanations, "--weights", start]
    assert "Audit training rows only" in bnf(*command, "--out", tmp_path / "w").err

    rows = pd.read_csv(explanations)
    rows.loc[:1, "Sentence1"] = pd.read_csv(audited / "rows.csv")["premise"]
    rows.to_csv(explanations, index=False)
    assert bnf(*command, "--out", tmp_path / "w").status == 0
    before, after = (Weights.load(directory / "explainer.safetensors").tensors for directory in (start, tmp_path / "w"))
    max_change = max((after[name] - before[name]).abs().max() for name in before)
    assert 0 < max_change < 0.01


def test_verifier(bnf, tmp_path, tiny_t5):
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = BertConfig(vocab_size=32128, id2label={0: "ENTAILMENT", 1: "OTHER"}, **sizes)
    BertForSequenceClassification(config).save_pretrained(tmp_path / "nli")
    load_tokenizer(tiny_t5).save_pretrained(tmp_path / "nli")
    rows = [(f"The {noun} is dark.", f"The {noun} is lit.", index % 2) for index, noun in enumerate(NOUNS)]
    pd.DataFrame(rows, columns=["sentence_a", "sentence_b", "contradict"]).to_csv(tmp_path / "pairs.csv", index=False)
    outcome = bnf(
        "train",
        "verifier",
        "--data",
        tmp_path / "pairs.csv",
        "--base",
        tmp_path / "nli",
        "--out",
        tmp_path / "w",
        "--scale",
        0.05,
    )
    assert outcome.status == 0
    assert len(load_verifier(tmp_path / "w").score_pairs([TextPair(*row[:2]) for row in rows])) == len(rows)


def test_a_reverser_for_another_model(bnf, tmp_path, tiny_t5, tiny_causal, explanations):
    command = [
        "train",
        "explain",
        "--data",
        explanations,
        "--out",
        tmp_path / "w",
        "--base",
        tiny_t5,
        "--scale",
        0.0003,
        "--model",
        tiny_causal,
    ]
    assert "None of the model's answers could be parsed" in bnf(*command).err
    assert bnf(*command, "--answer-pattern", "(?P<explanation>.{1,40})").status == 0
    assert [path.name for path in (tmp_path / "w").glob("*.safetensors")] == ["reverser.safetensors"]
