"""Inputs of an audit and training data, from tables such as e-SNLI's CSV and SNLI's JSONL."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from bnf import limits
from bnf.errors import InputError
from bnf.explain.results import Task
from bnf.files.rows import normalize_column_name
from bnf.files.tables import Table, read_table

OFFICIAL_TEST = "https://raw.githubusercontent.com/OanaMariaCamburu/e-SNLI/master/dataset/esnli_test.csv"
type Inputs = str | Path | pd.DataFrame | Iterable[Sequence[str]]
_TEXT_COLUMNS = {"premise": ("sentence1",), "hypothesis": ("sentence2",)}
_OPTIONAL_COLUMNS = {
    "label": ("gold_label",),
    "explanation": ("explanation_1",),
    "model_label": ("pred_label", "predicted_label"),
    "model_explanation": ("pred_expl", "pred_explanation", "predicted_explanation"),
}
"""Both map a column to its aliases."""
_NUMBERED_LABELS = {"0": "entailment", "1": "neutral", "2": "contradiction"}
SAMPLE_SIZE = 200
"""How many rows are read to tell what kind of text a file holds."""
_REQUEST_PATTERNS = {
    **dict.fromkeys(("hypothesis", "sentence2"), r"\?"),
    **dict.fromkeys(("claim", "statement"), r"\?|\b(I|[Mm]y|[Ww]e)\b"),
}
"""For each name that a column of hypotheses may have, what marks a cell as a request instead."""


def is_majority(flags: Iterable[object]) -> bool:
    """Return whether more than half of `flags` are true."""
    values = list(map(bool, flags))
    return 2 * sum(values) > len(values)


def infer_task(table: Table, variable: str | None) -> Task:
    """Return "nli" if the column `variable` is named like a hypothesis, and most of its cells are no requests."""
    pattern = _REQUEST_PATTERNS.get(normalize_column_name(variable or "hypothesis"))
    texts = table.rows.head(SAMPLE_SIZE).get("hypothesis", ())
    return "other" if not pattern or is_majority(re.search(pattern, str(text)) for text in texts) else "nli"


def read_inputs(
    source: str | Path | pd.DataFrame,
    context: str | None = None,
    variable: str | None = None,
    max_bytes: int = limits.MAX_TABLE_BYTES,
    limit: int | None = None,
) -> Table:
    """Read the column `premise`, and hypotheses, labels and explanations if the file has them.

    `context` and `variable` name the file's own columns for the fixed and the variable part of an input. Only the first
    `limit` rows are read.
    """
    names = {context or "premise": "premise", variable or "hypothesis": "hypothesis"}
    # A file that is scanned needs no hypothesis, unless the user has named one.
    required = {name: _TEXT_COLUMNS.get(name, ()) for name in names if variable or name != "hypothesis"}
    optional = {name: aliases for name, aliases in _OPTIONAL_COLUMNS.items() if name not in names}
    if not variable:
        optional["hypothesis"] = _TEXT_COLUMNS["hypothesis"]
    table = read_table(source, required, optional, max_bytes, max_rows=limit)
    if not variable and {"hypothesis", "explanation", "model_explanation"}.isdisjoint(table.rows):
        # It cannot be scanned either. Requiring the column gives an error that quotes the file's header.
        return read_inputs(source, context, "hypothesis", max_bytes, limit)
    return Table(table.rows.rename(columns=names), table.problems)


def select_valid_rows(table: Table, limit: int | None, required: Sequence[str], max_context_characters: int) -> Table:
    """Return the first `limit` rows, without those in which a `required` column is empty or too long."""
    if limit is not None and limit < 1:
        raise InputError("The limit must be 1 or more.")
    if missing := [name for name in required if name not in table.rows]:
        raise InputError(f"To be searched, a file needs a column “{missing[0]}”.")
    rows = table.rows.iloc[:limit]
    problems = list(table.problems)
    valid_indices = []
    for index, (line, *texts) in enumerate(rows[list(required)].itertuples()):
        try:
            for name, text in zip(required, texts, strict=True):
                limits.validate_text(
                    text, name, max_context_characters if name == "premise" else limits.MAX_INPUT_LENGTH
                )
            valid_indices.append(index)
        except InputError as error:
            problems.append(f"Row {line}: {error}" if len(rows) > 1 else str(error))
    if not valid_indices:
        raise InputError(problems[0] if problems else "There are no inputs to search.")
    return Table(rows.iloc[valid_indices], problems)


def build_table(
    inputs: Inputs, context: str | None = None, variable: str | None = None, limit: int | None = None
) -> Table:
    """Convert `inputs`, in any form that `bnf.audit` takes, to a table."""
    if isinstance(inputs, str | Path | pd.DataFrame):
        return read_inputs(inputs, context, variable, limit=limit)
    pairs = list(inputs)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise InputError("Inputs are a file, a data frame, or a list of (premise, hypothesis) pairs.")
    return Table(pd.DataFrame(pairs, range(1, len(pairs) + 1), ["premise", "hypothesis"]), [])


def read_training_rows(source: str | Path) -> pd.DataFrame:
    """Read the rows that have a premise, a hypothesis, a label and an explanation."""
    columns = _TEXT_COLUMNS | {name: _OPTIONAL_COLUMNS[name] for name in ("label", "explanation")}
    rows = read_table(source, columns).warn_and_get_rows()
    rows["label"] = rows["label"].str.lower().replace(_NUMBERED_LABELS)
    return rows[(rows != "").all(axis=1)]


def filter_by_concept(rows: pd.DataFrame, concept: str) -> pd.DataFrame:
    """The paper's manual scan: return the rows that contain `concept` as whole words, in any case or inflection."""
    from bnf.explain.judging.tokens import list_inflections

    words = concept.lower().split()
    if not words or rows.empty:
        return rows
    phrase = r"\s+".join(f"(?:{'|'.join(map(re.escape, list_inflections(word)))})" for word in words)
    pattern = re.compile(rf"(?<!\w){phrase}(?!\w)", re.IGNORECASE)
    has_concept = rows.map(lambda cell: pattern.search(cell) is not None)
    return rows[has_concept.any(axis=1)]
