from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf.errors import InputError
from bnf.explain.judging.claims import are_conflicting, parse_claims
from bnf.explain.judging.rulebook import load_rules
from bnf.explain.judging.tokens import tokenize
from bnf.explain.probing.paper import build_adversarial_explanations

RULES = load_rules()
phrases = st.lists(st.sampled_from(["dog", "red", "(big)", "a+b", "[Y]", "über", "*", "\\1"]), min_size=1, max_size=4)


def find_conflicts(first, second, rules):
    pairs = product(parse_claims(first, rules), parse_claims(second, rules))
    return [pair for pair in pairs if are_conflicting(*pair, rules)]


@given(st.sampled_from(RULES.templates), phrases, phrases)
def test_a_filled_template_gives_its_phrases_back(template, x, y):
    terms = " ".join(x), " ".join(y)
    if "[...] [X]" not in " ".join(template.parts):
        assert template.match(template.fill(*terms)) == terms


@given(st.text(max_size=80))
def test_no_text_contradicts_itself_or_breaks_the_parser(text):
    assert find_conflicts(text, text, RULES) == []
    assert tokenize(text) not in build_adversarial_explanations(text, RULES)


def test_step_two_removes_negation_and_uses_the_other_labels_templates():
    aims = build_adversarial_explanations("One can't eat and sleep simultaneously.", RULES)
    assert {"one can eat and sleep simultaneously", "eat implies sleep", "not all eat are sleep"} <= set(aims)
    assert "eat is not sleep" not in aims
    assert build_adversarial_explanations("Dogs bark.", RULES) == []


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("Snowboarding is done outside.", "Snowboarding is not done outside."),
        ("The man is not necessarily a prisoner.", "A man is a prisoner."),
        ("Children are people.", "A child is not a person."),
        ("Skateboarders are athletes.", "A skateboarder is not an athlete."),
        ("Sheds are buildings.", "A shed is not a building."),
        ("Rides implies sitting.", "Riding does not imply sitting."),
        ("A woman is not a person.", "A woman is a person."),
        ("Seagulls are birds.", "Seagulls and birds are different animals."),
        ("Not all men are workers.", "A man is a type of worker."),
        ("A lady is the same as a woman.", "Not every woman is a lady."),
        ("Snow implies outdoors.", "Snow implies indoors."),
        ("A boy is a child and a field is outside.", "A field isn't necessarily outside."),
        ("Just because a man is surfing doesn't mean he is wet.", "Surfing implies being wet."),
        ("The dog cannot be running and playing at the same time.", "Running is a form of playing."),
    ],
)
def test_contradictions(first, second):
    assert find_conflicts(first, second, RULES)
    assert find_conflicts(second, first, RULES)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("A man is not a kid.", "A man is not necessarily a kid."),
        ("A female is not a horse.", "Not all female have a horse."),
        ("A cap is a hat.", "A cape is not a hat."),
        ("A plane is a vehicle.", "A plan is not a vehicle."),
        ("An earring is jewelry.", "An ear is not jewelry."),
        ("A mural is a painting.", "A mural is not paint."),
        ("A rose is a flower.", "A rise is not a flower."),
        ("Glasses are eyewear.", "Glass is not eyewear."),
        ("A swan is a bird.", "Not all birds are a swan."),
        ("A man is a person.", "A man is not people."),
        ("A dog is an animal.", "A dog is not the same as an animal."),
        ("A dog is a type of animal.", "Dog and animal are different."),
        ("One man is sitting.", "One man is not sitting."),
        ("A man is a person.", "A woman is a person."),
        ("A boy is a child.", "A boy is not a small child."),
        ("Not all children are boys.", "The children are boys."),
        ("A man can be a worker.", "Not all men are workers."),
    ],
)
def test_statements_that_can_both_hold(first, second):
    assert not find_conflicts(first, second, RULES)
    assert not find_conflicts(second, first, RULES)


def test_a_claim_must_be_about_its_premise():
    [claim] = parse_claims("Dogs are animals.", RULES)
    assert claim.is_about("A dog runs.")
    assert not claim.is_about("A woman sings.")


def test_driving_rules():
    rules, stops = load_rules("driving"), "The car stops because the light is red."
    assert find_conflicts(stops, "The car accelerates, because the light is red.", rules)
    assert not find_conflicts(stops, "The car accelerates because the light is green.", rules)
    assert "the car accelerates because the light is red" in build_adversarial_explanations(stops, rules)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[claims]", "version = 1"),
        ("version = 1\n[claims]\nimply = []", "unknown key"),
        ('version = 1\n[claims]\nimplies = ["[X] only"]', "needs one"),
        ('version = 1\n[words]\nopposites = ["red", "green"]', "lists of lists"),
        ('version = 1\n[probes]\nlikely = "moving"', "lists of phrases"),
        ("version = ", "Cannot use the rules"),
    ],
)
def test_an_invalid_rules_file_raises_with_the_cause(tmp_path, text, message):
    (tmp_path / "rules.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        load_rules(tmp_path / "rules.toml")
