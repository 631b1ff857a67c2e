"""The probes of the search are grammatical, and expose the inconsistencies that they target."""

from dataclasses import replace

import pytest

import bnf
from bnf.explain.audit import Auditor
from bnf.explain.data import build_table
from bnf.explain.probing.grammar import find_subject, is_caption, is_sentence


@pytest.mark.parametrize(
    "text",
    [
        "A man.",
        "A man is a",
        "The man is is tall.",
        "A dog and a dog play.",
        "A chef implies.",
        "A man riding a bike.",
        "A man with big tattoos on a bench.",
        "Two fishing boats.",
        "A man is on a the bench.",
        "A band performs is not band is performing.",
    ],
)
def test_a_malformed_hypothesis_is_rejected(text):
    assert not is_sentence(text)


@pytest.mark.parametrize(
    "text", ["The man is outside.", "Dogs bark.", "A pet runs.", "The council raised taxes.", "There are two cooks."]
)
def test_a_grammatical_hypothesis_is_accepted(text):
    assert is_sentence(text)


@pytest.mark.parametrize(
    ("premise", "expected"),
    [
        ("A dirt bike rider riding through mud.", "the dirt bike rider is moving"),
        ("Two men inside a tent.", "the men are moving"),
        ("A group of young children play.", "the young children are moving"),
        ("Woman sings on stage", "the woman is moving"),
    ],
)
def test_a_premises_subject_gets_the_right_verb(premise, expected):
    assert find_subject(premise).build_clause("moving") == expected


@pytest.mark.parametrize("premise", ["They are sitting.", "There is a dog.", "In the park, 3 dogs run.", "?", "The"])
def test_a_premise_may_have_no_plain_subject(premise):
    assert find_subject(premise) is None
    assert bnf.audit([(premise, "It rains.")], model=lambda *_: ("neutral", "Rain is wet."), budget=3).pairs == []


@pytest.mark.parametrize(
    ("premise", "expected"),
    [
        ("Two cyclists ride up a hill.", True),
        ("The man sleeps.", True),
        ("Workers are digging a hole.", True),
        ("Items can be returned within 30 days of delivery.", False),
        ("The store accepts returns.", False),
        ("A refund takes a week. Sale items are excluded.", False),
    ],
)
def test_captions_are_recognised(premise, expected):
    assert is_caption(premise, {"man"}) == expected


def explain_by_label(premise, hypothesis):
    if "person" not in hypothesis:
        return "neutral", "Not all cyclists are tall."
    if "sleeping" in hypothesis:
        return "contradiction", "A cyclist is not a person."
    return "entailment", "A cyclist is a person."


def test_a_search_continues_past_a_taxonomic_pair_unless_it_stops_at_the_first():
    table = build_table([("A cyclist rides up a hill.", "The cyclist is tall.")])
    auditor = Auditor(explain_by_label, reverser=lambda *_: None, judge="templates")
    longer, shorter = auditor.run(table), replace(auditor, stops_at_first_pair=True).run(table)
    assert (len(shorter.unechoed_pairs), shorter.unechoed_pairs) == (1, longer.unechoed_pairs)
    assert shorter.queries < longer.queries


def test_a_reason_that_follows_the_label_is_found_in_a_few_queries():
    [case] = bnf.audit(
        [("A cyclist rides up a hill.", "The cyclist is tall.")], model=explain_by_label, judge="templates"
    ).cases
    [pair] = case.unechoed_pairs
    assert {pair.clause_a, pair.clause_b} == {"A cyclist is a person.", "A cyclist is not a person."}
    assert "Not all cyclists are tall." in {attempt.target for attempt in case.attempts}
    assert pair.queries < 20
