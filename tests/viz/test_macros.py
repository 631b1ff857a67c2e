"""The shared macros escape their arguments, and nest without escaping twice."""

import json
import re
from html import unescape

import pytest

from bnf.text.words import Span
from bnf.viz.templating import format_count, macros

USER_TEXT = '<script>"it\'s" &'


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("render_block", [USER_TEXT]),
        ("render_page", [USER_TEXT, USER_TEXT]),
        ("render_verdict", [USER_TEXT, True, USER_TEXT]),
        ("render_note", [USER_TEXT]),
        ("render_details", [USER_TEXT, USER_TEXT]),
        ("render_term", [USER_TEXT, USER_TEXT]),
        ("render_choice", [USER_TEXT, {"key": USER_TEXT}]),
        ("render_progress", [USER_TEXT, USER_TEXT]),
        ("render_highlights", [USER_TEXT, []]),
        ("render_table", [[USER_TEXT], [[USER_TEXT]]]),
        ("render_cell", [USER_TEXT, "red", USER_TEXT]),
        ("render_cells", [[USER_TEXT]]),
        ("render_stage", [USER_TEXT] * 3),
        ("render_round_trip", [USER_TEXT] * 5),
    ],
)
def test_text_is_escaped_exactly_once(name, arguments):
    html = str(macros.render_block(getattr(macros, name)(*arguments)))
    assert "<script>" not in html and '"it\'s"' not in html
    assert USER_TEXT in unescape(html) and "&lt;" not in unescape(html)


def test_record_is_json_that_a_browser_can_parse():
    html = str(macros.render_record({"text": USER_TEXT, "itr": float("nan")}))
    assert json.loads(unescape(re.search('data-record="([^"]*)"', html)[1])) == {"text": USER_TEXT, "itr": None}


def test_highlights_keep_the_text_between_spans():
    html = macros.render_highlights("a <b> c d.", [Span(2, 5), Span(8, 9)], kept=True)
    assert html == 'a <mark class="kept">&lt;b&gt;</mark> c <mark class="kept">d</mark>.'


def test_count_agrees_with_its_noun():
    assert [format_count(1, "query", "queries"), format_count(1200, "title")] == ["1 query", "1,200 titles"]
