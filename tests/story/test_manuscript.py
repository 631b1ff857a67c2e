"""The co-writer's request handlers and their validation."""

from types import SimpleNamespace

import pytest

from bnf.story.manuscript import MAX_LINES, Manuscript
from bnf.ui.cowriter import Host
from bnf.ui.cowriter.requests import handle_request
from tests.ui.scripted_app import ScriptedWriter

LINES = [
    {
        "id": "a",
        "item": {"text": "door", "generated": "door"},
        "sentence": {"text": "It opened.", "generated": "It opened."},
    },
    {"id": "b", "item": {"text": "stairs", "generated": "stairs"}},
]
DRAFT = Manuscript(title={"text": "The attic"}, lines=LINES).model_dump()


def send_request(name, **request):
    message = {"name": name, "context": "", "request": {"action": "next", "retry_count": 0, "draft": DRAFT} | request}
    return handle_request(message, SimpleNamespace(writer=ScriptedWriter), lambda _context: Host(None))


def test_a_sentence_is_whole_and_follows_only_those_before_it():
    assert send_request("sentence", line_index=1) == {"sentence": "Take 0 of stairs, after opened, ends."}
    assert send_request("sentence", line_index=0, retry_count=2) == {"sentence": "Take 2 of door, after nothing, ends."}


def test_replanning_keeps_the_item_of_a_written_line():
    lines = [
        {"id": "a", "item": {"text": "x", "generated": "x"}, "sentence": {"text": "A pony came."}},
        {"id": "b", "item": {"text": "y", "generated": "y"}},
        {"id": "c", "item": {"text": "z", "generated": "z"}, "sentence": {"text": "Told.", "generated": "Told."}},
    ]
    replanned = send_request("sentence", line_index=1, draft=DRAFT | {"lines": lines})["replanned"]
    assert replanned == {"items": ["x", "pony idea 2, after 1", "z"], "followed": ["A pony came."]}


@pytest.mark.parametrize(
    ("name", "fields", "message"),
    [
        ("erase", {}, "name:"),
        ("save", {"base": 0, "events": []}, "keeps no drafts"),
        ("sentence", {"line_index": 2}, "no such line"),
        ("sentence", {"draft": None}, "draft:"),
        ("plan", {"draft": DRAFT | {"seed": 2**64}}, "draft.seed"),
        ("plan", {"draft": DRAFT | {"diversity": 9}}, "Diversity must be"),
        ("plan", {"draft": DRAFT | {"genre": "<b>"}}, "draft.genre"),
        ("plan", {"draft": DRAFT | {"lines": DRAFT["lines"] * MAX_LINES}}, "at most 24"),
        ("plan", {"draft": DRAFT | {"title": {"text": "a" * 301}}}, "title has 301 characters"),
        ("plan", {"draft": DRAFT | {"title": {"text": "cut \ud83d"}}}, "half of a character"),
    ],
)
def test_an_invalid_request_gets_a_specific_error(name, fields, message):
    assert message in send_request(name, **fields)["error"]
