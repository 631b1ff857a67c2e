"""Validation of the answer that completes a stage. Each `validate_*` function returns the details to log."""

import secrets
from collections.abc import Sequence
from typing import Any

from bnf import limits
from bnf.errors import InputError
from bnf.study.design import SCALE, Design, Trial
from bnf.study.records import Record

ATTENTION_TRIAL = 2
"""The number of the trial whose ratings include the attention check. Every design has at least two trials."""
NO_PREFERENCE = "No preference"
PAIR_CHOICES = ("Story 1", "Story 2", "Both equally")

Answer = dict[str, Any]


def get_statements(design: Design, record: Record) -> dict[str, str]:
    """Return the statements to rate for the current story, by name and in display order."""
    items = list(design.questions.items())
    if record.trial_number == ATTENTION_TRIAL:
        items.insert(len(items) // 2, ("attention", design.attention.text))
    return dict(items)


def get_preference_choices(trials: Sequence[Trial]) -> dict[str, str]:
    """Map each label of the preference question to its condition."""
    return {trial.assistant: trial.condition for trial in trials} | {NO_PREFERENCE: "neither"}


def validate_story(design: Design, record: Record, answer: Answer) -> Answer:
    """Validate a story: its `page` and `draft`, the `base` version of that draft, and the `assisted` flag."""
    saved, min_sentences = record.saved_draft, design.writing.least_sentences
    if answer["base"] < saved.version and answer["draft"] != saved.draft:
        raise InputError("The story has changed since. Please read it as it now stands, and press the button again.")
    if not answer["assisted"]:
        raise InputError("Please let the assistant write at least one sentence first.")
    if not answer["page"]["title"].strip():
        raise InputError("Please give your story a title.")
    sentence_count = len(answer["page"]["story"].splitlines())
    if sentence_count < min_sentences:
        raise InputError(
            f"A story needs at least {min_sentences} sentences, each on its own line. This one has {sentence_count}."
        )
    return {"page": answer["page"], "draft": answer["draft"], "story_id": secrets.token_hex(8)}


def validate_ratings(design: Design, record: Record, answer: Answer) -> Answer:
    """Validate that `answer` has a rating under the name of each statement."""
    rating_by_text = {str(rating): rating for rating in SCALE}
    ratings = {name: rating_by_text.get(str(answer.get(name))) for name in get_statements(design, record)}
    if None in ratings.values():
        raise InputError("Please answer every question.")
    if "attention" not in ratings:
        return {"ratings": ratings}
    attentive = ratings.pop("attention") == design.attention.answer
    return {"ratings": ratings, "attentive": attentive}


def validate_preference(_design: Design, record: Record, answer: Answer) -> Answer:
    """Validate the `choice` of an assistant and the optional `comment`."""
    choices = get_preference_choices(record.trials)
    if answer.get("choice") not in choices:
        raise InputError("Please choose one.")
    return {"preferred": choices[answer["choice"]], "comment": limits.validate_comment(answer.get("comment"))}


def validate_pair(stories: Sequence[str], answer: Answer) -> Answer:
    """Validate the `verdict`, one of `PAIR_CHOICES`, on the two story ids in `stories`."""
    better = dict(zip(PAIR_CHOICES, [*stories, None], strict=True))
    if answer.get("verdict") not in better:
        raise InputError("Please choose one.")
    return {"stories": stories, "better": better[answer["verdict"]]}


def validate_questionnaire(design: Design, _record: Record, answer: Answer) -> Answer:
    """Validate the optional `purpose` and the optional choice under each `demographic_NAME`."""
    demographics = {}
    for name, question in design.demographics.items():
        choice = answer.get(f"demographic_{name}")
        if choice in question.choices:
            demographics[name] = choice
    return {"purpose": limits.validate_comment(answer.get("purpose")), "demographics": demographics}
