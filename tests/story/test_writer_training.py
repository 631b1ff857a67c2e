"""The writers' training examples, and the held-out loss."""

import re

import pytest

from bnf.errors import InputError
from bnf.runtime.tokens import IGNORE_INDEX, Vocabulary
from bnf.runtime.training import TrainingConfig
from bnf.story.prompts import OutlinePrompts, list_beats
from bnf.story.results import Draft
from bnf.story.training import examples, storylines
from bnf.story.training.train import RECIPES, train_writer
from bnf.story.writer import load_writer
from bnf.title.training.corpus import TrainingData
from tests.docs import ROOT


@pytest.mark.parametrize("item_count", range(2, 25))
def test_each_item_has_a_distinct_beat(item_count):
    beats = list_beats(item_count)
    assert (len(set(beats)), beats[0], beats[-1]) == (item_count, "Hero", "Ending")


def test_only_sentences_after_an_edit_count_in_the_loss(tiny_causal):
    prompts = OutlinePrompts(vocabulary := Vocabulary(tiny_causal))
    sentences = ("Tom woke.", "A goat came.", "The goat ate.", "The goat left.")
    draft = Draft("The Goat", ("Tom wakes", "a goat comes", "it eats", "it leaves"), sentences)
    assert examples.find_main_words(draft) == ["goat"]
    example = examples.build_edit_example(prompts, draft, "goat", "kite")
    assert "a kite comes" in vocabulary.decode(example.ids)
    targets = [label for label in example.labels if label != IGNORE_INDEX]
    assert vocabulary.decode(targets) == " The goat ate.\n The goat left.\n"


def test_a_storyline_that_does_not_match_its_story_is_rejected():
    with pytest.raises(InputError, match="3 storyline items, but 2 lines"):
        storylines.parse_given_storyline("Rain", "It rained.\nIt stopped.", "rain; more rain; sun", "")


@pytest.mark.parametrize(("writer", "scale"), [("default", 0.03), ("paper", 0.005)])
def test_training_reports_a_held_out_loss_that_falls(writer, scale, tiny_causal, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(RECIPES, writer, RECIPES[writer]._replace(learning_rate=0.03))  # For so few steps.
    data = TrainingData.read(str(ROOT / "assets/stories.jsonl"), None, None, [])
    train_writer(data, TrainingConfig(tmp_path, scale=scale), writer, tiny_causal)
    [(before, after)] = re.findall(r"held out: ([\d.]+) nats a token before and ([\d.]+)", capsys.readouterr().err)
    assert float(after) < float(before)
    trained = load_writer(tmp_path).model
    assert (trained.kind, trained.base) == (writer, tiny_causal)
