"""Scan: compare the explanations that a file already holds, without querying the audited model."""

from collections.abc import Iterator, Sequence

import pandas as pd

from bnf.errors import InputError
from bnf.explain.judging.judge import Group, Judge
from bnf.explain.results import Answer, Attempt, Case, Contradiction, Pair

ROWS_PER_STEP = 256
"""Premises are judged together until they have this many rows, which fills the judge's batches."""


def group_rows(rows: pd.DataFrame) -> list[Case]:
    """Return a case for each premise, with an attempt for each row. A model's explanation precedes a person's."""
    prefix = "model_" if "model_explanation" in rows else ""
    if f"{prefix}explanation" not in rows:
        raise InputError("To be scanned, a file needs a column “explanation” or “pred_expl”.")
    cases: dict[str, Case] = {}
    for line, row in zip(rows.index.tolist(), rows.to_dict("records"), strict=True):
        hypothesis, explanation = row.get("hypothesis", ""), row[f"{prefix}explanation"]
        answer = Answer(hypothesis, row.get(f"{prefix}label", ""), explanation, parsed=bool(explanation))
        case = cases.setdefault(row["premise"], Case(row["premise"], hypothesis, line))
        case.attempts.append(Attempt("input", "", answer, row=line))
    return list(cases.values())


def _judge_cases(cases: Sequence[Case], judge: Judge) -> None:
    groups = [Group(case.answers, premise=case.premise) for case in cases]
    for case, contradictions in zip(cases, judge.find_contradictions(groups), strict=True):
        rows = {id(attempt.answer): attempt.row for attempt in case.attempts}
        case.compared = set(judge.select_comparable(case.answers))
        case.potential_pairs = len(contradictions)
        # One pair for each topic, and then one for each two rows. An echo counts only where there is nothing else.
        by_topic: dict[str, Contradiction] = {}
        for contradiction in sorted(contradictions, key=lambda one: one.echoed):
            by_topic.setdefault(contradiction.topic, contradiction)
        pairs: dict[object, Pair] = {}
        for contradiction in by_topic.values():
            key = rows[id(contradiction.a)], rows[id(contradiction.b)]
            pairs.setdefault(key, contradiction.to_pair(case.premise, key, own=True, queries=1))
        case.pairs = list(pairs.values())


def scan_cases(cases: Sequence[Case], judge: Judge) -> Iterator[int]:
    """Fill in the pairs of `cases`. After each step, yield how many cases are done."""
    start = row_count = 0
    for end, case in enumerate(cases, 1):
        row_count += len(case.attempts)
        if row_count >= ROWS_PER_STEP or end == len(cases):
            _judge_cases(cases[start:end], judge)
            start, row_count = end, 0
            yield end
