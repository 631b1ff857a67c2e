"""The HTML views of an audit, and the data that their templates need."""

from collections import defaultdict
from collections.abc import Sequence
from difflib import SequenceMatcher

from markupsafe import Markup

from bnf.explain.changes import Change, Replay
from bnf.explain.results import Answer, Audit, Case, Pair
from bnf.text.words import Span, find_word_spans, normalize_word
from bnf.viz.audit import wording
from bnf.viz.templating import render_template

MAX_UNPARSED_REPLIES = 50
_ARTICLES = ("a", "an", "the")


def _list_words(text: str) -> list[tuple[Span, str]]:
    words = [(span, normalize_word(span.extract(text))) for span in find_word_spans(text)]
    return [(span, word) for span, word in words if word not in _ARTICLES]


def find_highlights(explanation: str, clause: str, other_clause: str) -> list[Span]:
    """Return the span of `clause`, or if that is all of `explanation`, the words that differ from `other_clause`.

    For a word that only `other_clause` has, the word before the gap is returned.
    """
    if clause != explanation and (start := explanation.find(clause)) >= 0:
        return [Span(start, start + len(clause))]
    words, other_words = _list_words(explanation), _list_words(other_clause)
    matcher = SequenceMatcher(None, [word for _, word in words], [word for _, word in other_words], autojunk=False)
    indices: set[int] = set()
    for operation, start, end, _, _ in matcher.get_opcodes():
        if operation == "insert":
            indices.add(max(0, start - 1))
        elif operation != "equal":
            indices.update(range(start, end))
    return [span for index, (span, _) in enumerate(words) if index in indices]


def get_query_number(case: Case, answer: Answer) -> int:
    """Return the position, from 1, of the query for the hypothesis of `answer` in `case`."""
    return [other.hypothesis for other in case.answers].index(answer.hypothesis) + 1


def has_many_inputs(audit: Audit) -> bool:
    """Return whether `audit` is anything but the search of one input, which is shown as a round trip with a trace."""
    return len(audit.cases) != 1 or audit.method == "scan"


def render_audit_template(name: str, **context: object) -> Markup:
    """Render this package's template `name`, with `context` and the helpers that its macros call."""
    helpers = {function.__name__: function for function in (find_highlights, get_query_number, has_many_inputs)}
    return render_template(f"viz/audit/{name}.html", wording=wording, **helpers, **context)


def render_audit(
    audit: Audit, progress: str | None = None, *, pairs: Sequence[Pair] | None = None, is_markable: bool = False
) -> Markup:
    """Render an audit.

    Args:
        audit: It may be unfinished.
        progress: The progress of an unfinished search, which replaces the outcome.
        pairs: The audit's pairs, if they are to be shown in another order than its own.
        is_markable: Whether each pair has buttons that mark it true or false.
    """
    pairs = audit.pairs if pairs is None else pairs
    titles: dict[Pair, str] = {}
    for noun, echoed in (("Pair", False), ("Echo", True)):
        selected = [pair for pair in pairs if pair.echoed == echoed]
        titles |= {pair: f"{noun} {number}" for number, pair in enumerate(selected, 1)}
    titles_by_hypothesis = defaultdict(list)
    for pair, title in titles.items():
        for answer in (pair.a, pair.b):
            titles_by_hypothesis[answer.hypothesis].append(title)
    displayed = [change.pair for change in audit.changes] if isinstance(audit, Replay) else pairs
    return render_audit_template(
        "view",
        audit=audit,
        progress=progress,
        is_markable=is_markable,
        is_replay=isinstance(audit, Replay),
        titles=titles,
        titles_by_hypothesis=titles_by_hypothesis,
        cases_by_pair={pair: case for case in audit.cases for pair in case.pairs},
        echo_count=sum(pair.echoed for pair in displayed),
        unparsed_rows=[(answer.hypothesis, answer.explanation) for answer in audit.unparseable[:MAX_UNPARSED_REPLIES]],
    )


def render_hardening_offer(choice: object) -> Markup:
    """Render a button that offers the hardened model, and sends `choice` to the server."""
    return render_audit_template("hardening", choice=choice)


def render_hardening(before: Audit, changes: Sequence[Change], after: Audit | None = None) -> Markup:
    """Render the hardened model's answers for each pair of `before`, and its own search `after` once that has ended."""
    return render_audit_template("hardening", before=before, changes=changes, after=after)
