"""The state machine that moves participants through the stages of a design."""

import json
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from typing import Any

from bnf.errors import InputError
from bnf.study.design import Design, build_cells
from bnf.study.flow import answers
from bnf.study.flow.assignment import choose_cell, choose_pairs
from bnf.study.flow.visitors import Link, Visitor, generate_resume_code
from bnf.study.log import lock_log
from bnf.study.participants import (
    RecordCache,
    erase_participant,
    get_participant_log,
    get_study_directory,
    hash_text,
    lock_participant,
)
from bnf.study.records import NEW_RESUME_CODE, Event, Record, SavedDraft, SharedStory, collect_shared_stories
from bnf.study.store import NOT_DURABLE, Store, StoreError

MAX_DETAILS_LENGTH = 50_000
"""The character limit of an event's JSON details. The consent event, which contains the design, is exempt."""
MAX_EVENTS = 5000
"""The row limit for editing events in one log. Events that complete a stage are exempt."""
MIN_SECRET_LENGTH = 12
"""The minimum length of a resume code. A shorter one could be guessed."""
SYNC_TIMEOUT_SECONDS = 3
"""How long one request waits for an upload. The page then polls again."""
MAX_UNKNOWN_PARAMETERS = 10
"""The number of unknown parameter names logged per link, which the report suggests as id parameters."""
_VALIDATORS = {
    "story": answers.validate_story,
    "ratings": answers.validate_ratings,
    "preference": answers.validate_preference,
    "questionnaire": answers.validate_questionnaire,
}
"""The function that validates each stage's answer and returns the details to log."""


class LockedError(InputError):
    """The visitor does not have the resume code of the record that their link names."""


class ConsentChangedError(InputError):
    """The page showed a consent text that differs from the current design's."""


class Study:
    """Runs a design. All state is in the logs, so a restart loses nothing."""

    def __init__(self, design: Design, store: Store) -> None:
        if not store.durable:
            raise StoreError(NOT_DURABLE)
        self.design, self.store, self.directory = design, store, get_study_directory(store, design.name)
        self.record_cache = RecordCache(self.directory)

    def identify_visitor(self, secret: str, query: str) -> Visitor:
        """Build a `Visitor` from the resume code `secret` and the link's `query` string."""
        if len(secret) < MIN_SECRET_LENGTH:
            raise InputError("Please reload the page.")
        return Visitor(Link.parse(self.design, query), secret)

    def find_record(self, visitor: Visitor) -> Record | None:
        """Return the visitor's record, or None if it belongs to another resume code."""
        record = Record.read(get_participant_log(self.directory, visitor.participant))
        owner = record.get_latest("browser")  # None before consent and after erasure.
        return record if owner in (None, visitor.secret_hash) else None

    def read_record(self, visitor: Visitor) -> Record:
        """Return the visitor's record, or raise a `LockedError` if it belongs to another resume code."""
        record = self.find_record(visitor)
        if record is None:
            raise LockedError(
                "This link has been used in another browser, or this browser no longer remembers you. To go on, type "
                f"your resume code below. If you do not have it, write to {self.design.researcher} for a new one."
            )
        return record

    def get_design(self, record: Record) -> Design:
        """Return the design that the participant consented to, or the current design before consent."""
        if record.consent and record.design is None and record.stage != "done":
            raise InputError(f"This study has changed since you began. Please write to {self.design.researcher}.")
        return record.design or self.design

    def hash_consent_text(self, visitor: Visitor) -> str:
        """Return the digest of the consent text that the current design shows to `visitor`."""
        return hash_text(self.design.get_consent_text(is_rater=visitor.link.is_rater))

    def append_event(self, visitor: Visitor, record: Record, event: str, details: dict[str, Any]) -> None:
        """Append an event for the current trial of `record`. The caller holds the participant's lock."""
        text = json.dumps(details, ensure_ascii=False)
        if len(text) > MAX_DETAILS_LENGTH and event != "consent":
            raise InputError("That is too long to store. Please shorten it.")
        row: dict[str, object] = {"participant": visitor.participant, "event": event, "details": text}
        if record.trial_number:
            row |= {"trial": record.trial_number, "condition": record.current_trial.condition}
        log = get_participant_log(self.directory, visitor.participant)
        log.append(row)
        self.store.mark_changed(log.path)

    def advance(self, visitor: Visitor, step: int, stage: str, answer: dict[str, Any]) -> None:
        """Complete the current stage. A request for another `step` or `stage`, such as a double click, is ignored."""
        # Assignment depends on all participants' records, so it is serialized across the study.
        study_lock = lock_log(self.directory / "study") if stage in ("consent", "preference") else nullcontext()
        with study_lock, lock_participant(self.directory, visitor.participant):
            record = self.read_record(visitor)
            if (step, stage) != (record.step, record.stage):
                return
            details = {"step": step} | self._build_details(visitor, record, answer)
            completing = Event.now(visitor.participant, stage, details)
            if Record([*record.events, completing]).stage == "done":
                details["code"] = self._get_completion_code(record)
            self.append_event(visitor, record, stage, details)

    def is_stored(self, visitor: Visitor) -> bool:
        """Return whether the visitor's log is in durable storage, and request an upload if it is not."""
        log = get_participant_log(self.directory, visitor.participant)
        return self.store.sync(log.list_files(), timeout=SYNC_TIMEOUT_SECONDS)

    def _build_details(self, visitor: Visitor, record: Record, answer: dict[str, Any]) -> dict[str, Any]:
        """Validate `answer`, and return the details of the event that completes the current stage."""
        design = self.get_design(record)
        if record.stage == "consent":
            expected_digest = self.hash_consent_text(visitor)
            if answer.get("consent_digest", expected_digest) != expected_digest:
                raise ConsentChangedError("This information has just been changed. Please read it again.")
            return self._enroll(visitor)
        if record.stage == "pair":
            stories = self.get_current_pair(record)
            return answers.validate_pair([story.id for story in stories], answer) if stories else {}
        details = _VALIDATORS[record.stage](design, record, answer) if record.stage in _VALIDATORS else {}
        if record.stage == "preference" and design.blind:
            others = self.record_cache.list_records()
            details["pairs"] = choose_pairs(others, design.blind.question, visitor.participant, design.blind.pairs)
        return details

    def _enroll(self, visitor: Visitor) -> dict[str, Any]:
        """Assign a cell or pairs to a new participant, and return the details of the consent event."""
        link, others, blind = visitor.link, self.record_cache.list_records(), self.design.blind
        details = {
            "browser": visitor.secret_hash,
            "parameters": link.logged,
            "unknown_parameters": [] if link.participant else sorted(link.unknown)[:MAX_UNKNOWN_PARAMETERS],
            "design": self.design.dump_for_log(),
        }
        if not link.is_rater:
            cell = choose_cell(self.design, others)
            trials = [asdict(trial) for trial in build_cells(self.design)[cell]]
            return {"role": "writer", "cell": cell, "trials": trials} | details
        pairs = []
        if blind and blind.raters:
            pairs = choose_pairs(others, blind.question, visitor.participant, blind.raters.pairs)
        if not pairs:
            raise InputError("There are no stories to compare yet, so nothing was stored. Please come back later.")
        return {"role": "rater", "pairs": pairs} | details

    def _get_completion_code(self, record: Record) -> str:
        """Return the fixed completion code of the participant's role, or a random one if none is set."""
        if record.is_rater:
            fixed = os.environ.get("BNF_RATER_COMPLETION_CODE", "")
        else:
            fixed = os.environ.get("BNF_COMPLETION_CODE") or self.design.completion_code
        return fixed.strip() or secrets.token_hex(4).upper()

    def get_current_pair(self, record: Record) -> list[SharedStory]:
        """Return the two stories of the current `pair` stage, or an empty list if a writer has been erased."""
        stories = collect_shared_stories(self.record_cache.list_records())
        ids = record.pairs[len(record.get_events("pair"))]
        return [stories[story_id] for story_id in ids] if stories.keys() >= set(ids) else []

    def withdraw(self, visitor: Visitor, typed_code: str = "") -> None:
        """Erase the visitor's record.

        A finished page is often left open for the next person, so at that stage `typed_code` must be the resume code.
        """
        record = self.read_record(visitor)
        if record.stage == "done" and typed_code != visitor.secret:
            raise InputError(f"Please type your resume code. If you do not have it, write to {self.design.researcher}.")
        if record.consent:
            erase_participant(self.store, self.design.name, visitor.participant, "withdrew")

    def replace_resume_code(self, participant: str) -> str:
        """Issue a new resume code for `participant`, which invalidates the old one."""
        visitor = Visitor(Link(participant), generate_resume_code())
        with lock_participant(self.directory, participant):
            record = Record.read(get_participant_log(self.directory, participant))
            if not record.consent or participant.startswith("random-"):
                raise InputError(f"No participant has come by a link with the id “{participant}”.")
            self.append_event(visitor, record, NEW_RESUME_CODE, {"browser": visitor.secret_hash})
        return visitor.secret


class StoryClosedError(InputError):
    """The request refers to a story that was submitted, or whose participant was erased."""


@dataclass(frozen=True)
class OpenStory:
    """A handle on the story that `visitor` is writing at `step`, for saving drafts and logging editing events."""

    study: Study
    visitor: Visitor
    step: int

    def read_record(self) -> Record:
        """Return the participant's record, or raise a `StoryClosedError` if it is no longer at this story."""
        record = self.study.read_record(self.visitor)
        if (record.step, record.stage) != (self.step, "story"):
            raise StoryClosedError("This story is no longer open.")
        return record

    @contextmanager
    def _lock_record(self) -> Iterator[Record]:
        with lock_participant(self.study.directory, self.visitor.participant):
            yield self.read_record()

    def _append(self, record: Record, events: Sequence[tuple[str, dict[str, Any]]]) -> None:
        if len(record.events) + len(events) > MAX_EVENTS:
            raise InputError("That is all the writing that this study can store. Please finish this story.")
        for name, details in events:
            self.study.append_event(self.visitor, record, name, details)

    def log_event(self, event: str, details: dict[str, Any]) -> None:
        """Append an editing event to the participant's log."""
        with self._lock_record() as record:
            self._append(record, [(event, details)])

    def save(self, base: int, draft: dict[str, Any], events: Sequence[tuple[str, dict[str, Any]]] = ()) -> SavedDraft:
        """Store `draft`, which is based on version `base`, with its `events`. Return the stored draft.

        A save with a stale `base` stores nothing, which also makes a retried save idempotent.
        """
        with self._lock_record() as record:
            saved = record.saved_draft
            if base < saved.version or (draft == saved.draft and not events):
                return saved
            # `base` is ahead of the log if a restart has lost rows, and the browser's draft is then the newer one.
            newer = SavedDraft(base + 1, draft)
            # The draft goes first: if it is refused as too long, the next attempt must not log the events again.
            self._append(record, [("draft", asdict(newer)), *events])
            return newer
