"""Bad requests and failed loads end in a message, and a truncated list says so."""

import json

import pandas as pd
import pytest

from bnf.errors import ModelError
from bnf.explain.data import filter_by_concept
from bnf.ui.services import LazyModel
from bnf.ui.tabs.audit.corpus import Corpus
from tests.visitors import RefusedError, Visitor

LONE_SURROGATE_TEXT = "A dog \ud83d runs."


@pytest.mark.parametrize(
    ("endpoint", "arguments", "message"),
    [
        ("audit", [LONE_SURROGATE_TEXT, "A dog runs.", "full"], "half of a character"),
        ("audit", [None, "A dog runs.", "full"], "premise is empty"),
        ("audit", ["A dog runs.", ["a list"], "full"], "hypothesis is empty"),
        ("audit", ["A dog runs.", "A dog moves.", {}], "method must be"),
        ("check_title", [LONE_SURROGATE_TEXT, "hidden", None], "half of a character"),
        ("check_title", ["A title", ["hidden"], None], "[Ll]evel"),
        ("write_story", [LONE_SURROGATE_TEXT, True, 0, None, "medium", None], "half of a character"),
        ("denoise_image", [None], "No picture"),
        ("feedback", ["title", 5, "", "s0123"], "not one that this tab showed"),
        ("feedback", ["title", 5, "", []], "not one that this tab showed"),
    ],
)
def test_a_bad_request_gets_a_message(app, monkeypatch, endpoint, arguments, message):
    monkeypatch.setattr("httpx._content.json_dumps", lambda value, **_: json.dumps(value))  # Escaped, as browsers do.
    with pytest.raises(RefusedError, match=message):
        Visitor(app.url).call(endpoint, *arguments)


@pytest.mark.parametrize(
    ("stars", "shown", "message"), [(5, "{broken", "nothing was saved"), (True, "{}", "nothing"), (6, "{}", "1 to 5")]
)
def test_a_bad_rating_gets_a_message(app, stars, shown, message):
    with pytest.raises(RefusedError, match=message):
        Visitor(app.url).rate("title", stars, "", shown)


def test_any_failure_to_load_is_shown_and_the_next_call_retries():
    outcomes = [MemoryError(), "the model"]

    def load():
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    model = LazyModel("Explainer", load)
    with pytest.raises(ModelError, match="could not be loaded"):
        model()
    assert "MemoryError" in model.status
    assert (model(), model.status) == ("the model", "Explainer: ready")


@pytest.mark.parametrize(
    ("concept", "expected"),
    [("cat", [0, 2]), ("cats", [0, 2]), (" BLACK  cat ", [0]), ("c++", [3]), ("", [0, 1, 2, 3]), (".", [])],
)
def test_the_concept_filter_matches_whole_words(concept, expected):
    rows = pd.DataFrame({"premise": ["A black cat", "It indicated scatter", "The Cat's toy", "C++ code"]})
    assert list(filter_by_concept(rows, concept).index) == expected


def test_a_list_of_rows_that_is_cut_says_how_many_there_are(tmp_path):
    (tmp_path / "rows.csv").write_text("premise,hypothesis\n" + "A cat sits.,It rests.\n" * 1234 + "A dog.,A pet.\n")
    corpus = Corpus(str(tmp_path / "rows.csv"))
    assert (len(corpus.list_rows("cat", official=False)), len(corpus.list_rows("dog", official=False))) == (200, 1)
    assert "200 of 1,234" in corpus.render_table("cat", official=False)
    assert ">1 row." in corpus.render_table("dog", official=False)


def test_a_page_that_loads_e_snli_changes_no_other_pages_rows(tmp_path, monkeypatch):
    (tmp_path / "official.csv").write_text("premise,hypothesis\nA yak grazes.,An animal eats.\n")
    monkeypatch.setattr("bnf.ui.tabs.audit.corpus.OFFICIAL_TEST", tmp_path / "official.csv")
    corpus = Corpus(None)
    before = corpus.render_table("", official=False)
    assert list(corpus.list_rows("", official=True)["premise"]) == ["A yak grazes."]
    assert corpus.render_table("", official=False) == before
