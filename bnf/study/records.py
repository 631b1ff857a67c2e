"""A participant's record: the events of their log, from which all of their state is derived."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Literal

from bnf.errors import InputError
from bnf.study.design import Design, Trial
from bnf.study.log import ERASED, CsvLog, Row
from bnf.study.migrations import infer_design_id

Stage = Literal[
    "consent", "instructions", "story", "ratings", "preference", "pair", "questionnaire", "debrief", "done", "erased"
]
STEPS = ("consent", "instructions", "story", "ratings", "preference", "pair", "questionnaire", "debrief")
"""The events that complete the stage of the same name."""
INCLUDED = "included"
"""The status of a participant whose answers are analysed."""
INATTENTIVE = "failed the attention check"
NEW_RESUME_CODE = "resume_code"
"""The event that replaces a lost resume code."""
_SERVER_EVENTS = (*STEPS, NEW_RESUME_CODE, ERASED)
"""The events whose details the server validates. The details of all others are untrusted browser input."""


@dataclass(frozen=True)
class Event:
    """One row of a participant's log."""

    time: datetime
    participant: str
    name: str
    trial: int | None
    """The trial number, starting at 1."""
    details: dict[str, Any]

    @classmethod
    def now(cls, participant: str, name: str, details: dict[str, Any]) -> "Event":
        """Create an event with the current time."""
        return cls(datetime.now(UTC), participant, name, None, details)


def _parse_event(row: Row) -> Event:
    trial = int(float(row["trial"])) if row["trial"] else None  # A log that pandas saved again has "1.0".
    time = datetime.fromisoformat(row["time"])
    return Event(time, row["participant"], row["event"], trial, json.loads(row["details"]))


def _deduplicate_steps(events: list[Event]) -> list[Event]:
    """Keep the first event of each step. Two servers that overlap during a restart may both log the same step."""
    unique_events = []
    step = 0
    for event in events:
        if event.name in STEPS:
            if event.details.get("step", step) != step:
                continue
            step += 1
        unique_events.append(event)
    return unique_events


@dataclass(frozen=True)
class SavedDraft:
    """The co-writer's draft, which a study stores as opaque JSON."""

    version: int = 0
    """Incremented by each save."""
    draft: dict[str, Any] | None = None
    """None until the first save."""


@dataclass(frozen=True)
class Record:
    """A participant's events, oldest first."""

    events: list[Event]

    @classmethod
    def read(cls, log: CsvLog, problems: list[str] | None = None) -> "Record":
        """Parse `log`, or raise an `InputError`. Skipped rows are reported in `problems`."""
        rows = log.read(problems)
        try:
            return cls(_deduplicate_steps([_parse_event(row) for row in rows]))
        except ValueError as error:
            raise InputError(f"{log.path.name} has a time, trial or details that were changed: {error}.") from error

    def get_events(self, name: str, trial: int | None = None) -> list[Event]:
        """Return the events called `name`, optionally only those of `trial`."""
        return [event for event in self.events if event.name == name and trial in (None, event.trial)]

    def get_latest(self, key: str, default: Any = None) -> Any:
        """Return the most recent value of `key` in a server-validated event, or `default`."""
        for event in reversed(self.events):
            if event.name in _SERVER_EVENTS and key in event.details:
                return event.details[key]
        return default

    @property
    def participant(self) -> str:
        """The participant id, which is empty before consent and after erasure."""
        return self.events[0].participant if self.events else ""

    @property
    def consent(self) -> dict[str, Any]:
        """The details of the consent event, which are empty before consent and after erasure."""
        return next((event.details for event in self.get_events("consent")), {})

    @property
    def is_rater(self) -> bool:
        """Whether the participant only rates stories in the blind stage."""
        return self.get_latest("role") == "rater"

    @cached_property
    def design(self) -> Design | None:
        """The design at the time of consent. None before consent, after erasure, and in logs up to release 0.2.0."""
        return Design.model_validate(self.consent["design"]) if "design" in self.consent else None

    @cached_property
    def design_id(self) -> str:
        """An id that is equal for records that may be pooled. Empty if the log does not identify its design."""
        return self.design.fingerprint if self.design else infer_design_id(self)

    @cached_property
    def trials(self) -> list[Trial]:
        """The trials assigned at consent, regardless of later edits to the study file."""
        return [Trial(**trial) for trial in self.consent.get("trials", [])]

    @property
    def pairs(self) -> list[list[str]]:
        """The ids of the stories to compare, left and right. They are chosen just before the blind stage."""
        return self.get_latest("pairs", [])

    @cached_property
    def stages(self) -> list[Stage]:
        """The participant's sequence of stages. It includes the `pair` stages once their pairs are assigned."""
        stages: list[Stage] = ["consent", "instructions"]
        for _ in self.trials:
            stages += ["story", "ratings"]
        if not self.is_rater:
            stages.append("preference")
        stages.extend("pair" for _ in self.pairs)
        if self.design and (self.design.purpose or self.design.demographics):
            stages.append("questionnaire")
        if self.design and self.design.debrief and not self.is_rater:
            stages.append("debrief")
        return [*stages, "done"]

    @cached_property
    def step(self) -> int:
        """The number of completed stages, which is the index of the current one in `stages`."""
        return sum(event.name in STEPS for event in self.events)

    @cached_property
    def stage(self) -> Stage:
        """The current stage."""
        return "erased" if self.get_events(ERASED) else self.stages[self.step]

    @property
    def is_attentive(self) -> bool:
        """False if the participant has failed the attention check."""
        return self.get_latest("attentive", True)

    @property
    def status(self) -> str:
        """`INCLUDED`, or the reason why their answers are not analysed."""
        if self.stage == "erased":
            return self.get_latest("reason")
        if self.stage != "done":
            return f"stopped at {self.stage} {self.trial_number}" if self.trial_number else f"stopped at {self.stage}"
        return INCLUDED if self.is_attentive else INATTENTIVE

    @property
    def trial_number(self) -> int | None:
        """The current trial's number, starting at 1, or None outside the `story` and `ratings` stages."""
        # Two stages come before the first trial, and each trial has two.
        return self.step // 2 if self.stage in ("story", "ratings") else None

    @property
    def current_trial(self) -> Trial:
        """The current trial. Valid only in the `story` and `ratings` stages."""
        assert self.trial_number is not None
        return self.trials[self.trial_number - 1]

    @property
    def saved_draft(self) -> SavedDraft:
        """The most recently saved draft of the current trial."""
        saves = self.get_events("draft", self.trial_number) if self.trial_number else []
        return SavedDraft(**saves[-1].details) if saves else SavedDraft()

    @property
    def submitted_page(self) -> dict[str, str]:
        """The `title`, `storyline` and `story` of the most recently submitted story."""
        return self.get_events("story")[-1].details["page"]


@dataclass(frozen=True)
class SharedStory:
    """A story whose writer agreed that others may read it."""

    id: str
    writer: str
    design: Design
    trial: Trial
    text: str


def collect_shared_stories(records: Sequence[Record]) -> dict[str, SharedStory]:
    """Return the shareable stories of included participants by id, in order of completion.

    A rater's log references a story only by its random id. Erasing the writer therefore removes the story from all
    pairs and results.
    """
    stories = {}
    for record in sorted(records, key=lambda record: record.events[-1].time):
        if record.status != INCLUDED or record.design is None or record.design.blind is None:
            continue
        for submission, trial in zip(record.get_events("story"), record.trials, strict=True):
            story_id, text = submission.details["story_id"], submission.details["page"]["story"]
            stories[story_id] = SharedStory(story_id, record.participant, record.design, trial, text)
    return stories
