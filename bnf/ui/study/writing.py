"""The co-writer in a study: its task, its check, and the story that it hands in."""

from typing import Any

from bnf.story.manuscript import Manuscript, Passage
from bnf.story.options import DIVERSITY
from bnf.study.design import Writing
from bnf.study.flow import OpenStory
from bnf.study.participants import hash_text
from bnf.study.records import Record
from bnf.title.spelling import find_misspellings
from bnf.ui.components import parse_request
from bnf.ui.cowriter import FindFlagged, Host, StorySubmission, Task
from bnf.ui.services import Services


def _get_initial_settings(record: Record, writing: Writing) -> dict[str, Any]:
    """Return the initial settings of the current trial's story."""
    # With one seed for all, everyone with the same assigned title would rate the same story.
    seed = int(hash_text(f"{record.participant} {record.trial_number}"), 16) % 10**6
    return {"seed": seed, "diversity": writing.diversity or DIVERSITY, "genre": "", "length": writing.length}


def _get_fixed_settings(record: Record, writing: Writing) -> dict[str, Any]:
    settings = _get_initial_settings(record, writing)
    return {name: settings[name] for name in writing.fixed}


def build_task(record: Record, writing: Writing, storage_key: str, ticket: str) -> Task:
    """Build the co-writer's task from the last saved draft, or from the trial's title if there is none."""
    saved = record.saved_draft
    if saved.draft is None:
        draft = Manuscript(title=Passage(text=record.current_trial.title), **_get_initial_settings(record, writing))
    else:
        draft = Manuscript.model_validate(saved.draft)
    fixed = _get_fixed_settings(record, writing)
    return Task(
        key=storage_key,
        draft=draft,
        version=saved.version,
        title=record.current_trial.title,
        context=ticket,
        fixed=fixed,
    )


def build_host(services: Services, story: OpenStory) -> Host:
    """Build the host with the check of the story's condition, which is never sent to the browser."""
    checks: dict[str, FindFlagged] = {
        "bnf": lambda text, _words: services.checker().check_sentence(text).flagged,
        "spellcheck": lambda text, _words: find_misspellings(text),
    }
    record = story.read_record()
    fixed = _get_fixed_settings(record, story.study.get_design(record).writing)
    return Host(checks.get(record.current_trial.condition), story, fixed)


def parse_story_answer(payload: str) -> dict[str, Any]:
    """Convert the co-writer's JSON `payload` to the answer that `Study.advance` validates."""
    story = parse_request(StorySubmission, payload)
    return {
        "base": story.base,
        "draft": story.draft.model_dump(),
        "page": story.draft.to_plain_text(),
        "assisted": any(sentence.generated for sentence in story.draft.nonempty_sentences),
    }
