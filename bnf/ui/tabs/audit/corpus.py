"""The table of inputs that visitors browse: our examples, or e-SNLI for a visitor who has loaded it."""

from pathlib import Path

import pandas as pd

from bnf import limits
from bnf.explain.data import OFFICIAL_TEST, filter_by_concept, read_inputs
from bnf.runtime.concurrency import cache_with_lock
from bnf.viz.templating import render_template

EXAMPLES = Path(__file__).with_name("examples.csv")
MAX_CONCEPT_CHARACTERS = 100
_HEADINGS = {"label": "People's label", "explanation": "People's explanation"}
"""The others are the column's own name."""


def _read_rows(source: str | Path) -> pd.DataFrame:
    return read_inputs(source, variable="hypothesis").rows


class Corpus:
    """Shared by all visitors. Each call says whether to use the `official` test file of e-SNLI instead."""

    def __init__(self, source: str | None) -> None:
        """`source` names a table to show in place of our examples."""
        self._own_rows = _read_rows(source or EXAMPLES)
        self._official_rows = cache_with_lock(lambda: _read_rows(OFFICIAL_TEST))

    def _filter_rows(self, concept: str | None, official: bool) -> pd.DataFrame:
        rows = self._official_rows() if official else self._own_rows
        return filter_by_concept(rows, (concept or "")[:MAX_CONCEPT_CHARACTERS])

    def list_rows(self, concept: str | None, official: bool) -> pd.DataFrame:
        """Return the rows that `render_table` displays for `concept`."""
        return self._filter_rows(concept, official).head(limits.MAX_PAGE_AUDIT_ROWS)

    def render_table(self, concept: str | None, official: bool) -> str:
        """Render the first rows that mention `concept`."""
        matching = self._filter_rows(concept, official)
        rows = matching.head(limits.MAX_PAGE_AUDIT_ROWS).to_dict("records")
        headings = {column: _HEADINGS.get(column, column.replace("_", " ").capitalize()) for column in matching}
        return render_template("ui/tabs/audit/corpus.html", rows=rows, match_count=len(matching), headings=headings)
