import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf.errors import InputError
from bnf.story.content import is_about_posting, is_explicit
from bnf.text import lexicon
from bnf.text.corruptions import corrupt_title, group_homophones, load_default_pairs, misspell_word, swap_homophone
from bnf.text.neighbours import find_neighbours
from bnf.text.noise import ErrorGenerator
from bnf.text.typos import is_confusable, is_held_out, is_training_error
from bnf.text.words import NormalizedText, find_address_spans, find_word_spans, is_stop_word, match_case, normalize_word


@given(st.text(st.characters() | st.sampled_from(" '’\n\u0301ßİA"), max_size=60))
def test_words_keep_their_spans_under_any_unicode(title):
    spans, normalized = find_word_spans(title), NormalizedText.from_text(title)
    assert all(a.end <= b.start for a, b in zip(spans, spans[1:]))  # noqa: B905, RUF007
    assert len(normalized.words) == len(spans)
    assert all(
        span.extract(normalized.text).strip() == span.extract(normalized.text) != "" for span in normalized.words
    )
    assert "\n" not in normalized.text


@pytest.mark.parametrize(
    ("fix", "typed", "expected"),
    [("hear", "Here", "Hear"), ("hear", "HERE", "HEAR"), ("don't", "do’nt", "don’t"), ("i'm", "im", "I'm")],
)
def test_a_fix_keeps_the_case(fix, typed, expected):
    assert match_case(fix, typed) == expected


@pytest.mark.parametrize(
    ("typed", "intended"), [("littllle", "little"), ("here", "hear"), ("nite", "night"), ("form", "from")]
)
def test_neighbours_contain_the_intended_word(typed, intended):
    assert intended in find_neighbours([typed])[0]


@pytest.mark.parametrize(("british", "american"), [("colour", "color"), ("grey", "gray"), ("theatre", "theater")])
def test_regional_spellings_are_never_offered_as_fixes(british, american):
    assert american not in find_neighbours([british])[0]
    assert british not in find_neighbours([american])[0]


@pytest.mark.parametrize("seed", range(20))
def test_a_misspelling_changes_one_long_word_by_a_tripled_or_dropped_letter(seed):
    error = misspell_word("The Window, at last!", random.Random(seed), tagger=False)
    assert error.corrupted == f"The {error.replacement}, at last!"
    assert len(error.replacement) - len("Window") in (-1, 2)


def test_a_confusion_swaps_a_listed_pair_either_way():
    pairs = group_homophones([("here", "hear")])
    assert swap_homophone("Can you HEAR me?", random.Random(0), pairs).corrupted == "Can you HERE me?"
    assert swap_homophone("No pair", random.Random(0), pairs) is None
    with pytest.raises(InputError, match="Nothing to corrupt"):
        corrupt_title("A cat")


def test_held_out_pairs_never_reach_training():
    pairs = [pair for pair in load_default_pairs() if is_confusable(*pair)]
    get_confusion_set = ErrorGenerator(pairs=pairs)._get_confusion_set
    assert {is_held_out(pair) for pair in pairs} == {True, False}
    assert all((second in get_confusion_set(first)) != is_held_out((first, second)) for first, second in pairs)


def test_explicit_words_and_sign_offs_are_detected():
    assert is_explicit("They watched porn.")
    assert not is_explicit("The killer went to hell in Essex.")
    assert is_about_posting("Thanks for reading!")


@pytest.mark.parametrize("typed", ["suprize", "recieve", "isnt", "alot", "grandmther's", "definately", "zzzxq"])
def test_neighbours_are_real_words(typed):
    [options] = find_neighbours([typed])
    assert options
    assert all(map(lexicon.is_word, " ".join(options).split()))


@pytest.mark.parametrize("invisible", ["\u00ad", "\u200b", "\u200d", "\u2060", "\ufeff", "\u200e", "\u034f", "\ufe0f"])
def test_an_invisible_character_does_not_split_a_word(invisible):
    title = f"The light{invisible}house"
    assert [normalize_word(span.extract(title)) for span in find_word_spans(title)] == ["the", "lighthouse"]
    assert NormalizedText.from_text(title).text == "The lighthouse"


@pytest.mark.parametrize(
    "address",
    [
        "www.nightowl.example/autor",
        "https://a.example/b?c=d",
        "@nite_owl",
        "#spookyy",
        "jon@mial.example",
        "r/nosleep",
        "diary2.txt",
        "nite_owl",
        "WWW.OWL.EXAMPLE",
    ],
)
def test_addresses_are_matched_completely(address):
    title = f"Look at {address} now"
    assert [span.extract(title) for span in find_address_spans(title)] == [address]


@pytest.mark.parametrize("title", ["Wait...what", "The end.Then more", "Open 24/7 and/or at 3 a.m.", "Meet me @ noon"])
def test_ordinary_punctuation_is_no_address(title):
    assert find_address_spans(title) == []


def test_no_kind_of_noise_makes_a_held_out_pair():
    generator, rng = ErrorGenerator([("recieve", "receive"), ("freind", "friend")]), random.Random(0)
    errors = [generator.sample_error("My friend's mother won't receive the whole letter", rng) for _ in range(400)]
    single_words = [(error.replacement, error.word) for error in errors if " " not in error.replacement + error.word]
    assert len(set(single_words)) > 50
    assert not any(map(is_held_out, single_words))


def test_function_words_and_short_words_are_stop_words():
    assert [word for word in ["The", "ox", "BETWEEN", "kettle"] if not is_stop_word(word)] == ["kettle"]


def test_names_and_loanwords_are_international_and_frequent_misspellings_are_not():
    assert all(map(lexicon.is_international, ["katharina", "marek's", "adidas", "grazie"]))
    assert not any(map(lexicon.is_international, ["definately", "seperate", "untill", "house", "zzzxq"]))


def test_two_spellings_of_a_name_are_no_training_error():
    assert not is_training_error("hana", "hannah")
    assert is_training_error("their", "there")
