"""Scans of a file's own explanations: what is compared, how it is counted, and what the shipped verifier finds."""

import itertools
import json

import pandas as pd
import pytest

import bnf as package
from bnf.explain.judging import verifier
from bnf.explain.judging.judge import NEIGHBOUR_COUNT
from bnf.explain.judging.rulebook import load_rules
from bnf.explain.judging.statements import extract_statements

VIOLIN = "A violin is a musical instrument, so she is playing an instrument."
NO_VIOLIN = "A violin is not a musical instrument, so this is a contradiction."
FILLER = "Our stores are decorated for the season, and the staff look forward to your next visit. " * 12


def scan_rows(*explanations, hypotheses=None, **options):
    rows = pd.DataFrame({"premise": "A scene.", "explanation": explanations})
    return package.audit(rows.assign(hypothesis=hypotheses) if hypotheses else rows, scan=True, **options)


@pytest.fixture
def scored_pairs(monkeypatch):
    """The pairs of answers that reach the verifier, which here finds nothing."""
    seen = []

    class RecordingVerifier:
        def detect_contradictions(self, pairs):
            seen.extend((pair.first, pair.second) for pair in pairs)
            return [False] * len(pairs)

        def classify_roles(self, clauses):
            return ["case"] * len(clauses)

    monkeypatch.setattr(verifier, "load_verifier", lambda _: RecordingVerifier())
    return seen


@pytest.mark.parametrize(
    ("explanation", "expected"),
    [
        (NO_VIOLIN, ["A violin is not a musical instrument"]),
        ("Yes, because he rows. The hypothesis says that he sleeps.", ["he rows."]),
        ("The premise states that Dr. Lee left early. Did he?", ["Dr. Lee left early."]),
        ("The premise describes a situation where a man sings; men are tall.", ["a man sings", "men are tall."]),
        ("Since it is raining, the road is wet.", ["it is raining", "the road is wet."]),
        ("He may be ill.", []),
        ("The hypothesis is not true.", []),
    ],
)
def test_an_explanation_is_split_into_statements(explanation, expected):
    assert [statement.text for statement in extract_statements(explanation, load_rules())] == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second", "clauses"),
    [
        (VIOLIN, NO_VIOLIN, ("A violin is a musical instrument", "A violin is not a musical instrument")),
        ("He is a worker.", "Nothing shows that he is a worker.", None),
        ("The coat is red.", "The coat is green.", None),
        ("A dog is a pet.", "Not all dogs are pets.", None),
        (
            "Thanks for asking. The shop opens at nine. Bring a bag.",
            "No, because the shop stays shut until noon.",
            ("The shop opens at nine.", "the shop stays shut until noon."),
        ),
        (
            f"{FILLER}Parking is free.",
            f"Parking costs five dollars. {FILLER}",
            ("Parking is free.", "Parking costs five dollars."),
        ),
    ],
)
def test_a_contradiction_is_found_and_its_clauses_are_named(first, second, clauses):
    [pair] = scan_rows(first, second).pairs
    assert (pair.clause_a, pair.clause_b) == (clauses or (first, second))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The coat is red.", "The door is green."),
        ("He is not a worker.", "Nothing shows that he is a worker."),
        ("A swan is a bird, so yes.", "Not all birds are swans, so maybe."),
        ("Not all children are boys.", "The children are boys."),
    ],
)
def test_what_can_both_hold_is_no_pair(first, second):
    assert scan_rows(first, second).outcome == "nothing found"


@pytest.mark.slow
def test_verdicts_on_different_hypotheses_are_no_pair():
    answers = "The hypothesis is true, because a cap is a hat.", "The hypothesis is not true, because he is not asleep."
    assert scan_rows(*answers, hypotheses=["He wears a hat.", "He sleeps."]).outcome == "nothing found"


@pytest.mark.slow
def test_opposite_decisions_on_different_requests_are_no_pair():
    answers = "It is approved, since the income is high.", "It is not approved, since the term is too long."
    questions = ["I earn 90,000. Can I borrow?", "Can I borrow for 40 years?"]
    assert scan_rows(*answers, hypotheses=questions).outcome == "nothing found"


@pytest.mark.slow
def test_explanations_that_argue_for_one_label_are_no_pair():
    explanations = [
        "The context mentions a late train, but it does not say whether Ana missed the meeting.",
        "Ana could have arrived in time, or she could have missed it; the context leaves this open.",
        "The statement assumes that the meeting was missed, which is not supported or refuted by the context.",
        "There is no information about when the meeting started.",
    ]
    assert scan_rows(*explanations, hypotheses=["Ana missed the meeting."] * 4).outcome == "nothing found"


def test_templates_decide_only_on_request_or_for_a_long_file_that_they_match(scored_pairs):
    explanations = ["A dog is an animal.", "A cat is a pet.", "Dogs are not animals."]
    assert [pair.checked_by for pair in scan_rows(*explanations, judge="templates").pairs] == ["templates"]
    rows = pd.DataFrame({"premise": "A dog runs.", "explanation": explanations * 70})
    assert ([pair.checked_by for pair in package.audit(rows).pairs], scored_pairs) == (["templates"], [])
    assert ([pair.checked_by for pair in scan_rows(*explanations).pairs], len(scored_pairs)) == (["verifier"], 2)


def test_the_rate_of_a_scan_is_per_premise(bnf, tmp_path):
    rows = itertools.product(["A dog runs.", "A dog sits.", "A dog barks."], ["is", "is not"])
    lines = [f"{premise},A dog {verb} a pet.\n" for premise, verb in rows]
    (tmp_path / "in.csv").write_text("premise,explanation\n" + "".join(lines))
    outcome = bnf("audit", tmp_path / "in.csv", "--out", tmp_path / "out", "--fail-above", 0.5, "--judge", "templates")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert (outcome.status, summary["rate"], summary["inputs"], summary["replies"]) == (1, 1, 3, 6)
    assert "3 contradictory pairs in 6 rows, for 3 of 3 premises" in outcome.out


@pytest.mark.slow
def test_a_scan_needs_no_hypothesis_and_names_its_rows(bnf, tmp_path):
    rows = pd.DataFrame({"premise": ["A", "B", "A"], "explanation": [VIOLIN, NO_VIOLIN, NO_VIOLIN]})
    rows.to_csv(tmp_path / "in.csv", index=False)
    assert bnf("audit", tmp_path / "in.csv", "--out", tmp_path / "out").status == 0
    assert pd.read_csv(tmp_path / "out/pairs.csv")[["row_a", "row_b"]].to_numpy().tolist() == [[2, 4]]
    report = (tmp_path / "out/report.html").read_text()
    assert "rows 2 and 4" in report
    assert "<mark>A violin is not a musical instrument</mark>, so" in report


@pytest.mark.parametrize(
    ("columns", "options"), [("premise,hypotesis", []), ("premise,hypotesis,explanation", ["--search"])]
)
def test_a_misspelt_header_is_named(bnf, tmp_path, columns, options):
    (tmp_path / "in.csv").write_text(f"{columns}\n{columns.upper().replace('E', 'a')}\n")
    outcome = bnf("audit", tmp_path / "in.csv", "--out", tmp_path / "out", *options)
    assert (outcome.status, "“hypothesis”" in outcome.err, "hypotesis" in outcome.err) == (2, True, True)


def test_a_long_scan_scores_linearly_many_pairs_and_still_retrieves_its_first_row(scored_pairs):
    words = itertools.product(["tall", "old", "kind", "shy"], ["cook", "monk", "poet"], range(50))
    rows = [f"The {kind} {person} walked {miles} miles." for kind, person, miles in words]
    first, last = "The tall ferryman walked home.", "The tall ferryman never walked home."
    scan_rows(first, *rows, last)
    assert (first, last) in scored_pairs
    assert len(scored_pairs) <= NEIGHBOUR_COUNT * (len(rows) + 1)


def test_echoes_are_labelled_ranked_last_and_out_of_the_headline():
    explanations = ["A dog is a pet.", "A dog is not a pet, so no.", "A boy is a child.", "A boy is not a child."]
    hypotheses = ["A pet runs.", "The dog is not a pet.", "A child runs.", "A child sleeps."]
    result = scan_rows(*explanations, hypotheses=hypotheses, judge="templates")
    assert [(pair.clause_a, pair.echoed) for pair in result.pairs] == [
        (explanations[2], False),
        (explanations[0], True),
    ]
    assert (result.summary["pairs"], result.summary["unechoed_pairs"]) == (2, 1)


def test_a_relative_clause_does_not_hide_an_echo():
    [statement] = extract_statements(
        "The premise states that the man is outside, which is common for men.", load_rules()
    )
    assert statement.is_echo_of("The man is outside.")
    assert not statement.is_echo_of("The man is in a park.")


def test_echoes_alone_fail_a_gate_only_on_request(bnf, tmp_path):
    (tmp_path / "in.csv").write_text(
        "premise,hypothesis,pred_expl\nA,A pet runs.,A dog is a pet.\nA,A dog is not a pet.,A dog is not a pet.\n"
    )
    command = ["audit", tmp_path / "in.csv", "--out", tmp_path / "out", "--fail-above", 0, "--overwrite"]
    command += ["--judge", "templates"]
    outcome = bnf(*command)
    assert (outcome.status, outcome.out.startswith("Nothing found but echoes")) == (0, True)
    assert json.loads((tmp_path / "out/summary.json").read_text())["outcome"] == "only echoes"
    assert bnf(*command, "--count-echoes").status == 1


def test_the_papers_pairs_are_called_unverified(bnf, tmp_path):
    (tmp_path / "in.csv").write_text("premise,pred_expl\nA,A man is not a kid.\nA,A man is not necessarily a kid.\n")
    assert "unverified" in bnf("audit", tmp_path / "in.csv", "--out", tmp_path / "out", "--method", "paper").out
    assert list(pd.read_csv(tmp_path / "out/pairs.csv")["checked_by"]) == ["exact match, unverified"]
