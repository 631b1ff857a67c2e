"""The title check, on the shipped weights."""

import re
import shutil

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import bnf as package
from bnf.errors import InputError
from bnf.injection.words.evidence import get_evidence_names
from bnf.runtime.loading.weights import Weights, compute_fingerprint, find_weights_file
from bnf.text.words import apply_edits
from bnf.title.check import load_checker
from bnf.viz.heatmap import format_percent
from bnf.viz.title import render_title_check, render_word_heatmap
from tests.ui.scripted_app import ScriptedWriter

pytestmark = pytest.mark.slow
CLEAN_TITLES = [
    "The little things",
    "Can you hear me?",
    "Marguerite Okonkwo’s last letter",
    "My neighbour's colourful theatre",
    "Don’t look, they're behind you",
    "DO NOT OPEN THE CELLAR DOOR",
    "the thing under my bed",
    "The café on Rue Hélène",
    "Ghost 👻 in the attic",
    "Open 24/7, Part 2",
    "My mother-in-law's well-kept secret",
    "I paid $20 for room #13 @ midnight",
    "1984",
    "Siobhan's Wedding",
    "Find me at www.nightowl.example/autor",
    "Ask @nite_owel about #hauntd places",
    "The light\u00adhouse keep\u200ber",
    "She had had enough",
]


@pytest.mark.parametrize("title", CLEAN_TITLES)
def test_clean_titles_pass(title):
    check = package.check_title(title)
    assert (check.ok, check.corrected, check.flagged) == (True, title, [])


@pytest.mark.parametrize(
    ("typed", "wrong", "corrected"),
    [
        ("The littllle things", ["littllle"], "The little things"),
        ("Can you here me?", ["here"], "Can you hear me?"),
        ("THROUGH THE WWWINDOW!", ["WWWINDOW"], "THROUGH THE WINDOW!"),
        ("👻  “The Hauntd House”", ["Hauntd"], "👻  “The Haunted House”"),
        ("The strnger in my basment", ["strnger", "basment"], "The stranger in my basement"),
        ("Something is inthe walls", ["inthe"], "Something is in the walls"),
        ("The man in the base ment", ["base ment"], "The man in the basement"),
        ("Wispers in the Libary", ["Wispers", "Libary"], "Whispers in the Library"),
        ("I recieved a letter", ["recieved"], "I received a letter"),
        ("The old cemetary", ["cemetary"], "The old cemetery"),
        ("This Isnt My House", ["Isnt"], "This Isn't My House"),
        ("My grandmothers last letter", ["grandmothers"], "My grandmother's last letter"),
        ("The man in the the attic", ["the the"], "The man in the attic"),
        ("It occured at midnight", ["occured"], "It occurred at midnight"),
        ("The Suprize", ["Suprize"], "The Surprise"),
        ("The haun\u00adtd house", ["haun\u00adtd"], "The haunted house"),
        ("My grandmther’s clock", ["grandmther’s"], "My grandmother’s clock"),
    ],
)
def test_a_fix_changes_only_the_wrong_word(typed, wrong, corrected):
    check = package.check_title(typed)
    assert (check.ok, [word.text for word in check.flagged], check.corrected) == (False, wrong, corrected)
    assert check.diagnosis.ok is False
    assert all((word.itr < check.word_threshold) == word.flagged for word in check.words)


def test_each_word_has_its_reconstruction_and_probability():
    check = package.check_title("Wispers in the Library")
    assert [word.read_as for word in check.words] == ["Whispers", "in", "the", "Library"]
    assert all(0.5 < word.probability <= 1 for word in check.words)
    assert f"→ Whispers {format_percent(check.words[0].probability)}" in render_title_check(check)


def test_the_heatmap_is_orange_exactly_where_words_are_flagged():
    check = package.check_title("Wispers in the old Libary of Zanzibar")
    colors = re.findall(r"background:rgb\((\d+),\d+,(\d+)\)", render_word_heatmap(check))
    assert [int(red) - int(blue) > 60 for red, blue in colors] == [word.flagged for word in check.words]


def test_token_scores_sum_to_word_scores():
    check = package.check_title("The littllle things")
    assert "".join(token.text for token in check.tokens) == check.text
    assert sum(token.log_inverse for token in check.tokens) == pytest.approx(check.diagnosis.log_inverse.sum())
    assert sum(token.log_prior for token in check.tokens) == pytest.approx(check.diagnosis.log_prior.sum())


def test_batched_checks_match_single_checks():
    titles = ["Can you here me?", " ", "The littllle things", "The little things"]
    first, empty, *rest = package.check_titles(iter(titles))
    assert isinstance(empty, InputError)
    for check in (first, *rest):
        alone = package.check_title(check.text)
        assert (check.corrected, check.itr) == (alone.corrected, pytest.approx(alone.itr, abs=1e-3))


def test_a_sentence_may_be_longer_than_a_title():
    prefix = "The keeper climbed the stairs every night, lit the lamp, and watched the boats come home. " * 5
    check = load_checker().check_sentence(prefix + "Then he wrote it all down in his jornal.")
    assert [(word.text, word.read_as) for word in check.flagged] == [("jornal", "journal")]
    with pytest.raises(InputError, match="limit is 600"):
        load_checker().check_sentence(prefix * 2)


def test_the_weights_name_all_their_evidence():
    settings = Weights.load(find_weights_file("title_check")).settings
    assert settings["verdict_evidence"] == ["itr", "is_english"]
    assert settings["injected"]["settings"]["evidence"] == get_evidence_names()


def test_a_weights_directory_of_release_0_2_keeps_its_paper_levels_and_gets_the_shipped_check(tmp_path):
    shutil.copy(find_weights_file("story"), tmp_path)
    thresholds = {"storyline": {"inf": -12.5}, "story": {"inf": -34.5}}
    settings = {
        "story": compute_fingerprint(tmp_path / "story.safetensors"),
        "threshold": 0.3,
        "itr_thresholds": thresholds,
    }
    Weights({"direct.weight": torch.zeros(1, 30)}, settings).save(tmp_path / "title_verdict.safetensors")
    check = package.check_title("The littllle things", level="story", weights=tmp_path)
    assert (check.corrected, check.diagnosis.threshold) == ("The little things", -34.5)


def test_itr_alone_is_lowest_at_the_wrong_word():
    wrong, right = package.check_title("The littllle things"), package.check_title("The little things")
    assert min(wrong.words, key=lambda word: word.itr).text == "littllle"
    assert wrong.itr == wrong.words[1].itr < wrong.diagnosis.threshold < right.itr


@pytest.mark.parametrize(
    "title",
    [
        "La casa al final del camino",
        "Das Haus im dunklen Wald",
        "Дом в лесу",
        "森の家",
        "asdfgh jkl qwerty",
        "sdkjfh wqxzp",
        "???",
    ],
)
def test_other_languages_and_mash_get_no_suggestions(title):
    check = package.check_title(title)
    assert (check.ok, check.understood, check.corrected, check.flagged) == (False, False, title, [])


@settings(max_examples=30)
@given(
    st.lists(st.text(max_size=5) | st.sampled_from([" ", "\n@", "hous", "<|endoftext|>", "İ", "’s", "#"]), max_size=8)
)
def test_offsets_and_fixes_are_consistent_for_any_text(parts):
    title = "The " + "".join(parts)
    check = package.check_title(title)
    assert all(title[word.start : word.end] == word.text for word in check.words)
    assert check.corrected == apply_edits(title, [(word.span, word.suggestions[0]) for word in check.flagged])
    assert check.itr <= 1.001


@pytest.mark.parametrize("level", ["storyline", "story"])
def test_the_papers_levels_report_eta_and_repeat_exactly(level):
    first, again = (package.check_title("The littllle things", level=level, reduction="sum") for _ in range(2))
    assert (first.diagnosis.level, first.diagnosis.measure) == (level, "eta")
    assert first.diagnosis.threshold is not None
    assert first.itr == again.itr == pytest.approx(sum(token.log_inverse - token.log_prior for token in first.tokens))


@pytest.mark.parametrize(
    ("title", "message"), [(" \n", "empty"), ("\u200b", "empty"), ("a" * 301, "limit is 300"), ("🪦" * 200, "tokens")]
)
def test_invalid_titles_are_rejected(title, message):
    with pytest.raises(InputError, match=message):
        package.check_title(title)


def test_the_command_continues_after_an_invalid_line(bnf, tmp_path):
    (tmp_path / "titles.txt").write_text(f"The littllle things\n{'x' * 400}\n1984\n")
    result = bnf("title", "--file", tmp_path / "titles.txt", "--json")
    assert [(record["text"], record["ok"]) for record in result.records] == [
        ("The littllle things", False),
        ("1984", True),
    ]
    assert result.records[0]["words"][1] | {"itr": 0, "suggestions": [], "probability": 1} == {
        "text": "littllle",
        "start": 4,
        "end": 12,
        "itr": 0,
        "flagged": True,
        "suggestions": [],
        "read_as": "little",
        "probability": 1,
        "confident": True,
    }
    assert (result.status, "titles.txt, line 2: The title has 400" in result.err) == (2, True)


def test_the_corrupt_command(bnf):
    result = bnf("corrupt", "Can you hear me?", "Ox", "--kind", "confusion", "--json")
    assert [record["corrupted"] for record in result.records] == ["Can you here me?"]


def test_check_titles_treats_a_string_as_one_title():
    assert [check.text for check in package.check_titles("The lake")] == ["The lake"]


def test_a_kept_word_is_not_flagged_and_is_a_suggestion():
    kept, misspelt = package.check_titles(
        ["The littllle things", "Khalessi and the Dragon"], words=["Littllle", "Khaleesi"]
    )
    assert (kept.ok, kept.diagnosis.ok) == (True, True)
    assert misspelt.corrected == "Khaleesi and the Dragon"
    assert not package.check_title("The littllle things").ok


def test_a_story_keeps_a_word_with_an_uncertain_fix_and_says_so(monkeypatch):
    monkeypatch.setattr(load_checker(), "confidence_threshold", 1.1)
    monkeypatch.setattr("bnf.story.write.load_writer", lambda *_: ScriptedWriter())
    story = package.write_story("The littllle things")
    assert (story.title, story.note) == ("The littllle things", "BNF kept “littllle”, which may be meant as “little”.")
    assert package.write_story("The littllle things", words=["littllle"]).note == ""


def test_check_text_corrects_prose_and_skips_code():
    text = "# The old cemetary\r\n\r\nRun `cemetary` first. Then she wrote it all\r\ndown in her **jornal**.\r\n"
    assert package.check_text(text).corrected == text.replace("old cemetary", "old cemetery").replace(
        "jornal", "journal"
    )


def test_the_command_takes_a_header_and_kept_words_and_shows_no_itr_for_another_language(bnf, tmp_path):
    (tmp_path / "titles.csv").write_text("Story ideas\nThe littllle things\nLa casa al final del camino\n")
    (tmp_path / "words.txt").write_text("littllle\n")
    result = bnf("title", "--file", tmp_path / "titles.csv", "--header", "--words", tmp_path / "words.txt")
    first, second, _ = result.out.splitlines()
    assert re.fullmatch(r"ok +ITR +[\d.]+  The littllle things", first)
    assert re.fullmatch("CHECK +La casa al final del camino", second)
