"""Views of the title check: one title's round trip, heatmaps and chart, a whole text, and a file of titles."""

from collections import Counter
from collections.abc import Sequence
from html import escape

import plotly.graph_objects as go
from markupsafe import Markup

from bnf import limits
from bnf.text.words import Span
from bnf.title.results import TextCheck, TitleCheck, Word, apply_fixes
from bnf.viz import heatmap, terms
from bnf.viz.figures import BLUE, GREY, apply_layout
from bnf.viz.templating import format_count, load_macros, macros

NOT_ENGLISH = "It does not look like English, judged by how common its words and letters are, so no fix is offered."
FIGURE_CAPTION = "The longer a bar, the more of a surprise the token is. One that came back has almost no blue bar."
CSV_COLUMNS = ["title", "ok", "itr", "flagged", "corrected", "verdict"]
_COUNT_LABELS = {
    "Doubtful word": "with a doubtful word",
    "Not English": "not in English",
    "Not checked": "that could not be checked",
}
type TitleResult = tuple[str, TitleCheck | Exception]
"""A title of a file, with its check or its error."""
title_macros = load_macros("viz/title.html")


def serialize_span(text: str, span: Span) -> dict[str, int]:
    """Return `start` and `end` in UTF-16 code units, as `ui/scripts/spans.js` counts them."""
    start, end = (len(text[:offset].encode("utf-16-le")) // 2 for offset in (span.start, span.end))
    return {"start": start, "end": end}


def render_choices(check: TextCheck, *, is_autocorrected: bool = False) -> Markup:
    """Render buttons to replace or keep each flagged word. `is_autocorrected` omits the confident suggestions."""
    findings, first_edits = [], []
    for word in check.flagged:
        span, is_applied = serialize_span(check.text, word.span), is_autocorrected and word.confident
        edits = [{**span, "replacement": fix} for fix in word.suggestions]
        findings.append((word, edits, {**span, "replacement": None}, is_applied))
        first_edits += [] if is_applied else edits[:1]
    return title_macros.render_choices(check.text, findings, first_edits)


def render_typed(check: TextCheck) -> Markup:
    """Render the text with its flagged words highlighted."""
    return macros.render_highlights(check.text, check.flagged)


def render_corrected(text: str, words: Sequence[Word]) -> Markup:
    """Render `text` with each of `words` replaced by its first suggestion, highlighted."""
    spans, shift = [], 0
    for word in words:
        spans.append(Span(word.start + shift, word.start + shift + len(word.read_as)))
        shift += len(word.read_as) - len(word.text)
    return macros.render_highlights(apply_fixes(text, words), spans, kept=True)


def render_title_round_trip(check: TitleCheck) -> Markup:
    """Render the title as typed, as tokens, and as the inverse reconstructs it."""
    groups: list[list[str]] = []
    for token in check.tokens:
        if token.text.startswith(" ") or not groups:
            groups.append([])
        groups[-1].append(token.text.strip())
    corrected = render_corrected(check.text, check.flagged)
    return title_macros.render_title_round_trip(check, render_typed(check), groups, corrected, terms.TOKENS)


def _get_color(check: TitleCheck, itr: float) -> str:
    if check.word_threshold is None:
        return heatmap.get_css_color(itr, heatmap.SCALES["eta"])
    return heatmap.get_word_color(itr, check.word_threshold)


def render_word_heatmap(check: TitleCheck) -> Markup:
    """Render each word's ITR, with the first suggestion under each flagged word, and the legend."""
    cells, threshold = [], check.word_threshold
    for word in check.words:
        percent = heatmap.format_percent(word.probability)
        tooltip = f"ITR {word.itr:.2f}. Read as “{word.read_as}”, {percent}."
        caption = f"→ {word.read_as} {percent} likely" if word.flagged else ""
        cells.append(title_macros.render_word(word.text, _get_color(check, word.itr), tooltip, caption, word.flagged))
    if threshold is None:
        legend, measure = heatmap.render_scale_legend(heatmap.SCALES["eta"]), terms.ETA
    else:
        legend, measure = heatmap.render_word_legend(threshold), terms.ITR
    body = macros.render_cells(cells, large=True) + legend
    return title_macros.render_section("How much of each word came back", body, measure)


def render_title_check(check: TitleCheck, *, buttons: bool = True) -> Markup:
    """Render the verdict, the round trip, the `buttons` for each flagged word, and the word heatmap."""
    headline, detail = check.verdict, "Every word came back as you typed it." if check.understood else NOT_ENGLISH
    if check.flagged:
        headline, detail = f"{format_count(len(check.flagged), 'word')} did not survive the round trip.", check.verdict
    return macros.render_block(
        macros.render_verdict(headline, ok=check.ok, detail=detail),
        render_title_round_trip(check),
        render_choices(check) if buttons else "",
        render_word_heatmap(check) if check.understood else "",
    )


def render_token_heatmap(check: TitleCheck) -> Markup:
    """Render each token's ITR, and the title's ITR against its threshold."""
    cells = []
    for token in check.tokens:
        tooltip = f"ITR {token.itr:.2f}, prior {token.log_prior:.2f}, inverse {token.log_inverse:.2f}"
        cells.append(macros.render_cell(token.text, _get_color(check, token.itr), tooltip))
    if check.word_threshold is None:
        basis = "The verdict rests on the hidden level, not on this one."
    else:
        basis = f"A word is flagged when its ITR is below {check.word_threshold:.2f}."
    section = title_macros.render_section("How much of each token came back", macros.render_cells(cells))
    return macros.render_block(section, macros.render_note(f"{basis} {heatmap.describe_itr(check.diagnosis)}"))


def plot_log_probabilities(check: TitleCheck) -> go.Figure:
    """Plot each token's log-probability under the prior and under the inverse."""
    positions = list(range(len(check.tokens)))
    texts = [escape(token.text, quote=False) for token in check.tokens]
    prior = [token.log_prior for token in check.tokens]
    inverse = [token.log_inverse for token in check.tokens]
    figure = go.Figure()
    figure.add_bar(x=positions, y=prior, name="prior: from the words before", marker_color=GREY)
    figure.add_bar(x=positions, y=inverse, name="inverse: after the round trip", marker_color=BLUE)
    figure.update_traces(customdata=texts, hovertemplate="%{customdata}: %{y:.2f} nats<extra></extra>")
    figure.update_xaxes(tickvals=positions, ticktext=texts)
    figure.update_yaxes(title="log-probability")
    return apply_layout(figure)


def render_text_check(check: TextCheck) -> Markup:
    """Render the verdict on a whole text, the buttons for each flagged word, and the highlighted text."""
    return title_macros.render_text_check(check, render_typed(check), render_choices(check))


def build_csv_row(title: str, check: TitleCheck | Exception) -> list[object]:
    """Return the values of `CSV_COLUMNS`. A title that is not English has no ITR."""
    if isinstance(check, Exception):
        return [title, False, None, "", "", f"Not checked: {check}"]
    itr, flagged = round(check.itr, 3) if check.understood else None, ", ".join(word.text for word in check.flagged)
    return [title, check.ok, itr, flagged, check.corrected, check.verdict]


def render_title_table(results: Sequence[TitleResult]) -> Markup:
    """Render how many titles have a problem, and a table that lists those first."""
    rows, counts = [], Counter[str]()
    for number, (title, check) in enumerate(results, 1):
        if isinstance(check, Exception):
            status = "Not checked"
            rows.append([title[: limits.MAX_TITLE_LENGTH], f"{status}: {check}", "", "", number])
        else:
            status = "Fine" if check.ok else "Doubtful word" if check.understood else "Not English"
            suggested = render_corrected(check.text, check.flagged) if check.flagged else ""
            rows.append(
                [render_typed(check), status, suggested, f"{check.itr:.2f}" if check.understood else "", number]
            )
        counts[status] += 1
    problem_count, total = len(results) - counts["Fine"], format_count(len(results), "title")
    verdict = macros.render_verdict(f"Nothing needs a look in {total}.", ok=True)
    if problem_count:
        reasons = ", ".join(f"{counts[status]:,} {label}" for status, label in _COUNT_LABELS.items() if counts[status])
        headline = f"{problem_count:,} of {total} {'needs' if problem_count == 1 else 'need'} a look."
        verdict = macros.render_verdict(headline, ok=False, detail=f"Listed first: {reasons}.")
    rows.sort(key=lambda row: row[1] == "Fine")
    return macros.render_block(verdict, title_macros.render_title_table(rows, terms.ITR))
