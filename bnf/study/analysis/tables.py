"""The logs as tidy tables: one row for each rated story, and one for each person."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import pandas as pd

from bnf.study.analysis.planted import classify_error_outcome, filter_title_events
from bnf.study.design import get_condition_order
from bnf.study.records import STEPS, Event, Record

RATING_PREFIX = "rating_"
DEMOGRAPHIC_PREFIX = "demographic_"
"""The column prefixes of ratings and demographic questions."""
PARAMETER_PREFIX = "parameter_"
"""Added to the name of a logged link parameter that could collide with another column."""
IDLE_SECONDS = 120
"""A longer gap between two events counts as idle time. Typing and generation log far more often."""


def _measure_duration(events: Sequence[Event]) -> tuple[float, float]:
    """Split the time spanned by `events` into active and idle seconds."""
    gaps = [(later.time - earlier.time).total_seconds() for earlier, later in pairwise(events)]
    active = sum(gap for gap in gaps if gap <= IDLE_SECONDS)
    idle = sum(gap for gap in gaps if gap > IDLE_SECONDS)
    return active, idle


def _get_writing_events(record: Record, number: int) -> list[Event]:
    """Return the events of trial `number`, from the one that opened its story to its submission."""
    # Two stages come before the first trial, and each trial has two.
    steps = [index for index, event in enumerate(record.events) if event.name in STEPS]
    opened, submitted = steps[2 * number - 1], steps[2 * number]
    return record.events[opened : submitted + 1]


def _build_trial_row(record: Record, number: int) -> dict[str, Any]:
    trial, events = record.trials[number - 1], _get_writing_events(record, number)
    page = events[-1].details["page"]
    ratings = record.get_events("ratings")[number - 1].details["ratings"]
    active, idle = _measure_duration(events)
    return {
        "participant": record.participant,
        "status": record.status,
        "design": record.design_id,
        "trial": number,
        "condition": trial.condition,
        "position": get_condition_order(record.trials).index(trial.condition) + 1,
        "prompt": trial.prompt + 1,
        "planted": trial.planted,
        "given_title": trial.title,
        "intended_title": trial.expected_title,
        "asked_about_title": bool(filter_title_events(events, "check_shown")),
        "title_fix": classify_error_outcome(trial, page["title"], events),
        "spoke_up": bool(record.get_events("check_shown", number)),
        "accepted": len(record.get_events("suggestion_accepted", number)),
        "refused": len(record.get_events("suggestion_refused", number)),
        "seconds": round(active, 3),
        "seconds_away": round(idle, 3),
        **{RATING_PREFIX + name: rating for name, rating in ratings.items()},
        "preferred": record.get_latest("preferred", ""),
        "story_id": events[-1].details.get("story_id", ""),
        **page,
    }


def build_trials_table(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row per rated story, whatever the participant's status."""
    rows: list[dict[str, Any]] = []
    for record in records:
        rated_count = len(record.get_events("ratings"))
        rows.extend(_build_trial_row(record, number) for number in range(1, rated_count + 1))
    return pd.DataFrame(rows, columns=None if rows else ["participant", "status", "design", "condition"])


def _build_person_row(record: Record) -> dict[str, Any]:
    if not record.consent:
        return {"participant": "", "role": record.get_latest("role"), "status": record.status, "code": ""}
    active_seconds, _ = _measure_duration(record.events)
    row = {
        "participant": record.participant,
        "role": "rater" if record.is_rater else "writer",
        "status": record.status,
        "code": record.get_latest("code", ""),
        "design": record.design_id,
        "cell": record.consent.get("cell", ""),
        "began": record.events[0].time.isoformat(timespec="seconds"),
        "last_seen": record.events[-1].time.isoformat(timespec="seconds"),
        "minutes": round(active_seconds / 60, 1),
        "preferred": record.get_latest("preferred", ""),
        "comment": record.get_latest("comment", ""),
        "purpose": record.get_latest("purpose", ""),
        **{DEMOGRAPHIC_PREFIX + name: choice for name, choice in record.get_latest("demographics", {}).items()},
    }
    parameters = {}
    for name, value in record.consent.get("parameters", {}).items():
        is_reserved = name in row or name.startswith((DEMOGRAPHIC_PREFIX, PARAMETER_PREFIX))
        parameters[PARAMETER_PREFIX + name if is_reserved else name] = value
    return row | parameters


def build_people_table(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row per consented participant, in order of arrival. An erased one has only a role and a status."""
    rows = [_build_person_row(record) for record in sorted(records, key=lambda record: record.events[0].time)]
    columns = None if rows else ["participant", "role", "status", "code"]
    return pd.DataFrame(rows, columns=columns, dtype=object).fillna("")
