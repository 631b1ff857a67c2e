import json
import re
from html.parser import HTMLParser

import pandas as pd
import pytest
from transformers import AutoModelForSeq2SeqLM

import bnf as package
from bnf.errors import InputError
from bnf.explain.audit import Auditor
from bnf.explain.data import build_table
from bnf.explain.models.explainers import resolve_model
from bnf.explain.models.options import ModelOptions
from bnf.explain.results import PAIR_COLUMNS
from bnf.runtime.loading.adapters import load_merged
from bnf.runtime.loading.hub import load_tokenizer
from bnf.runtime.loading.weights import Weights, find_weights_file

INPUT = ("A man is sweeping the street.", "A worker is sweeping.")


class ScriptedModel:
    """Returns `first` for the hypothesis of `INPUT`, and `otherwise` for any other."""

    def __init__(self, first, otherwise, fail_after=None):
        self.first, self.otherwise, self.fail_after, self.asked = first, otherwise, fail_after, []

    def __call__(self, premise, hypothesis):
        if len(self.asked) == self.fail_after:
            raise KeyboardInterrupt
        self.asked.append((premise, hypothesis))
        return "neutral", self.first if hypothesis == INPUT[1] else self.otherwise


@pytest.mark.parametrize(
    ("otherwise", "found_by"),
    [
        ("A man is a worker.", {"paper", "full"}),
        ("Men are a type of worker.", {"full"}),
        ("A man is not a worker.", {"paper"}),
        ("A worker is a man.", set()),
    ],
)
def test_what_each_method_counts(otherwise, found_by):
    for method in ("paper", "full"):
        result = package.audit(
            [INPUT],
            method=method,
            model=ScriptedModel("A man is not necessarily a worker.", otherwise),
            budget=6,
            judge="templates",
        )
        assert len(result.pairs) == (method in found_by)


def test_queries_stay_in_budget_and_none_is_repeated():
    model = ScriptedModel("A man is a worker.", "A man is a person.")
    summary = package.audit([INPUT, INPUT], model=model, budget=7, judge="templates").summary
    assert summary["queries"] == len(model.asked) == len(set(model.asked)) == 7
    assert (summary["inputs"], summary["pairs"]) == (2, 0)


def test_one_contradiction_counts_for_three_premises_at_most():
    def explain_generically(premise, hypothesis):
        if hypothesis == "A man is here.":
            return "entailment", "Someone stands there."
        return "entailment", "A man is a person." if len(hypothesis) % 2 else "A man is not a person."

    inputs = [(f"A man stands by door {number}.", "A man is here.") for number in range(6)]
    assert (
        package.audit(inputs, model=explain_generically, budget=8, judge="templates").summary["inputs_with_pair"] == 3
    )


def test_an_interrupted_audit_resumes_without_repeating_a_query(tmp_path):
    def run(model):
        return list(
            Auditor(model, budget=9, judge="templates").stream(build_table([INPUT]), cache=tmp_path / "queries.jsonl")
        )[-1].audit

    before, after = (
        ScriptedModel("A man is a worker.", "It rains.", fail_after=4),
        ScriptedModel("A man is a worker.", "It rains."),
    )
    with pytest.raises(KeyboardInterrupt):
        run(before)
    with (tmp_path / "queries.jsonl").open("a") as cache:
        cache.write('[["explain", "cut sh')
    assert (
        run(after).summary["queries"] == len({*before.asked, *after.asked}) == len(before.asked) + len(after.asked) == 9
    )
    with pytest.raises(InputError, match="another model"):
        run(lambda premise, hypothesis: "Something else.")


def test_answer_formats_and_unparseable_answers():
    options = ModelOptions(answer_pattern=r"(?P<label>\w+) because (?P<explanation>.+)")
    replies = ScriptedModel("yes because a man is a worker", "no idea")
    result = package.audit([INPUT], model=lambda *pair: replies(*pair)[1], options=options, budget=4, judge="templates")
    assert (result.cases[0].original.label, result.cases[0].original.explanation) == ("entailment", "a man is a worker")
    assert result.summary["unparseable"] == 3
    assert ModelOptions("{premise}|{hypothesis}").build_prompt("", "{hypothesis}", "{0}").user == "{hypothesis}|{0}"


@pytest.mark.parametrize("name", [None, "hardened"])
def test_the_shipped_explainers_label_plain_cases(name):
    premise = "A woman is riding a horse on the beach."
    expected = {
        "A person is outside.": "entailment",
        "A woman is asleep in bed.": "contradiction",
        "The woman owns the horse.": "neutral",
    }
    answers = resolve_model(name, ModelOptions()).explain([(premise, hypothesis) for hypothesis in expected])
    assert {answer.hypothesis: answer.label for _, answer in answers} == expected


def test_a_pair_of_the_shipped_explainer_is_what_plain_transformers_writes_and_has_both_signs():
    pair = package.audit([INPUT]).unechoed_pairs[0]
    weights = Weights.load(find_weights_file("explainer"))
    network, tokenizer = load_merged(AutoModelForSeq2SeqLM, weights), load_tokenizer(weights.settings["base"])
    for side in (pair.a, pair.b):
        prompt = tokenizer(f"Premise: {INPUT[0]} Hypothesis: {side.hypothesis} Explain:", return_tensors="pt")
        written = tokenizer(side.explanation, return_tensors="pt").input_ids
        [logits] = network(**prompt, labels=written).logits
        shortfall = logits.amax(1) - logits.gather(1, written.T)[:, 0]
        assert shortfall.max() < 0.25  # Greedy, but for a near tie that bfloat16 breaks the other way.
    denials = [
        bool(re.search(r"not\b|n't|different|either", clause.lower())) for clause in (pair.clause_a, pair.clause_b)
    ]
    assert sorted(denials) == [False, True]


def list_fetched_urls(page):
    """Return the URLs that the tags of the HTML document `page` would load."""
    addresses = []

    class Reader(HTMLParser):
        def handle_starttag(self, tag, attributes):
            loading = {"src", "srcset", "data", "poster"} | ({"href"} if tag == "link" else set())
            addresses.extend(value for name, value in attributes if name in loading and not value.startswith("data:"))

    Reader().feed(page)
    return addresses


@pytest.fixture
def outputs(tmp_path):
    """A model's explanations as a third party saved them: tokenised, under its own column names."""
    path = tmp_path / "outputs.csv"
    path.write_text(
        "gold_label,Premise,Hypothesis,pred_label,pred_expl\n"
        "-,=A <b>dog</b> runs .,An animal runs .,entailment, a dog is an animal .\n"
        "neutral,A cat sits .,A pet sits .,contradiction, a dog is not an animal .\n"
        "neutral,=A <b>dog</b> runs .,An animal sleeps .,contradiction, a dog is n't an animal .\n".replace(
            "<b>dog</b>", "dog <b> x"
        )
    )
    return path


def test_a_file_of_explanations_is_scanned_and_the_results_are_kept_safe(bnf, outputs, tmp_path):
    output_directory = tmp_path / "audit"
    assert bnf("audit", outputs, "--out", output_directory, "--judge", "templates").status == 0
    pairs, summary = (
        pd.read_csv(output_directory / "pairs.csv"),
        json.loads((output_directory / "summary.json").read_text()),
    )
    assert (tuple(pairs.columns), list(pairs["premise"])) == (PAIR_COLUMNS, ["'=A dog <b> x runs ."])
    assert [summary[name] for name in ("inputs", "inputs_with_pair", "pairs", "queries")] == [2, 1, 1, 0]
    report = (output_directory / "report.html").read_text()
    assert "A dog &lt;b&gt; x runs" in report
    assert list_fetched_urls(report) == []
    again = bnf("audit", outputs, "--out", output_directory)
    assert (again.status, "--overwrite" in again.err) == (2, True)


def test_a_data_frame_is_read_like_a_file(outputs):
    [from_frame], [from_file] = (package.audit(one, judge="templates").pairs for one in (pd.read_csv(outputs), outputs))
    assert (from_frame.premise, from_frame.a, from_frame.b) == (from_file.premise, from_file.a, from_file.b)


@pytest.mark.parametrize(("rate", "status"), [(0.9, 1), (1, 0)])
def test_the_ci_gate(bnf, outputs, tmp_path, rate, status):
    assert (
        bnf("audit", outputs, "--out", tmp_path / "audit", "--fail-above", rate, "--judge", "templates").status
        == status
    )


def test_a_bad_row_is_named_and_the_rest_are_searched(bnf, tmp_path):
    (tmp_path / "in.csv").write_text("Scene;Claim\nA dog runs.;An animal runs.\nA cat sits.;\n")
    columns = ["--context", "scene", "--variable", "claim"]
    outcome = bnf("audit", tmp_path / "in.csv", "--out", tmp_path / "audit", "--budget", 2, "--json", *columns)
    assert (outcome.status, outcome.records[0]["inputs"]) == (2, 1)
    assert "Row 3: The hypothesis is empty." in outcome.err


def test_the_gate_does_not_pass_on_unparseable_answers(bnf, tmp_path, tiny_causal):
    (tmp_path / "in.csv").write_text("premise,hypothesis\nA dog runs.,An animal runs.\n")
    outcome = bnf(
        "audit", tmp_path / "in.csv", "--out", tmp_path / "a", "--model", tiny_causal, "--budget", 2, "--fail-above", 0
    )
    assert (outcome.status, "stopped early" in outcome.err) == (2, True)
