"""A study file, documented in docs/study-file.md: its schema, its loading, and the counterbalancing derived from it."""

import json
import re
import secrets
import tomllib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from hashlib import sha256
from itertools import permutations, product
from pathlib import Path
from textwrap import shorten
from typing import Annotated, Any, Literal, Self, get_args

import regex
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from bnf.errors import InputError, describe_error
from bnf.study.migrations import add_v1_defaults

DEFAULT = Path(__file__).with_name("default.toml")
SCALE = (1, 2, 3, 4, 5, 6, 7)
Condition = Literal["bnf", "none", "spellcheck"]
Setting = Literal["seed", "diversity", "genre", "length"]
_SHARING_NOTICE = (
    "**Other participants will read your stories**, without your id, to compare them. If you withdraw, your stories "
    "are no longer shown, and the judgments of them are not used."
)
_MEASUREMENT_KEYS: dict[str, Any] = {
    "conditions": True,
    "instructions": True,
    "preference": True,
    "prompts": True,
    "stories_per_condition": True,
    "questions": True,
    "attention": True,
    "writing": True,
    "blind": {"question"},
}
"""The keys that can change a result, in the form that pydantic's `include` takes."""


def _require_pattern(pattern: str, requirement: str) -> AfterValidator:
    """Return a validator that rejects a string which does not match `pattern`, with `requirement` as its message."""

    def validate(value: str) -> str:
        if not regex.fullmatch(pattern, value):
            raise ValueError(requirement)
        return value

    return AfterValidator(validate)


_Name = Annotated[
    str, _require_pattern(r"[a-z]\w*", "must begin with a small letter, and have only letters, digits and _")
]
_StudyName = Annotated[
    str,
    _require_pattern(r"[A-Za-z0-9][\w-]{0,63}", "must be 1 to 64 letters, digits, - or _, the first a letter or digit"),
]
_Url = Annotated[str, _require_pattern(r"(https?://\S+)?", "must begin with https:// or http://, and have no spaces")]


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Prompt(_StrictModel):
    """The task and title of one story."""

    task: str
    title: str = ""
    planted: bool = False
    intended: str = ""
    """The title without its planted error."""

    @model_validator(mode="before")
    @classmethod
    def _derive_planted(cls, keys: Any) -> Any:
        if isinstance(keys, dict) and keys.get("intended"):
            return keys | {"planted": keys["intended"] != keys.get("title")}
        return keys


class Attention(_StrictModel):
    """The attention check: a rating item whose text states the expected answer."""

    text: str
    answer: Annotated[int, Field(ge=SCALE[0], le=SCALE[-1])]


class Writing(_StrictModel):
    """The co-writer's settings, and the minimum length of a submitted story."""

    adjustable: list[Setting] = []
    length: Literal["short", "medium", "long"] = "short"
    diversity: Annotated[float, Field(ge=0.1, le=1.5)] | None = None
    """None selects the writer's default."""
    least_sentences: Annotated[int, Field(ge=1, le=12)] = 4

    @property
    def fixed(self) -> list[Setting]:
        """The settings that participants neither see nor change."""
        return [setting for setting in get_args(Setting) if setting not in self.adjustable]


class Demographic(_StrictModel):
    """An optional multiple-choice question about the participant."""

    text: str
    choices: Annotated[list[str], Field(min_length=2)]


class Raters(_StrictModel):
    """The blind stage's settings for participants who only rate."""

    pairs: Annotated[int, Field(ge=1, le=100)]
    consent: str
    instructions: str


class Blind(_StrictModel):
    """The stage at which people compare other participants' stories."""

    question: str
    pairs: Annotated[int, Field(ge=0, le=100)]
    """The number of pairs shown to each participant who also writes."""
    raters: Raters | None = None


class Design(_StrictModel):
    """A whole study file."""

    version: Literal[1, 2]
    name: _StudyName
    conditions: list[Condition]
    contact: str = ""
    consent: str
    instructions: str
    preference: str
    purpose: str = ""
    debrief: str = ""
    prompts: Annotated[list[Prompt], Field(min_length=2)]
    stories_per_condition: Annotated[int, Field(ge=1)] | None = None
    """None divides all prompts evenly among the conditions."""
    questions: Annotated[dict[_Name, str], Field(min_length=1)]
    attention: Attention
    demographics: dict[_Name, Demographic] = {}
    writing: Writing = Writing()
    blind: Blind | None = None
    abandoned_after_minutes: Annotated[float, Field(gt=0)] = 30
    id_parameters: list[str] = ["PROLIFIC_PID"]
    logged_parameters: list[str] = ["STUDY_ID", "SESSION_ID"]
    completion_code: str = ""
    redirect_url: _Url = ""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, keys: Any) -> Any:
        return add_v1_defaults(keys)

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if len(set(self.conditions)) != len(self.conditions) or not {"bnf", "none"} <= set(self.conditions):
            raise ValueError('conditions must have "bnf" and "none", each once')
        if self.stories_per_condition is None and len(self.prompts) % len(self.conditions):
            raise ValueError("the number of prompts must be a multiple of the number of conditions")
        if len(self.prompts) % self.set_size or len(self.prompts) < self.set_size * len(self.conditions):
            raise ValueError("the prompts must make whole sets of stories_per_condition, at least one a condition")
        if "attention" in self.questions:
            raise ValueError('questions need names other than "attention"')
        if self.version > 1 and any(prompt.planted and not prompt.intended for prompt in self.prompts):
            raise ValueError("each planted prompt needs its intended title")
        return self

    @property
    def set_size(self) -> int:
        """The number of stories that a participant writes under each condition."""
        return self.stories_per_condition or len(self.prompts) // len(self.conditions)

    @property
    def researcher(self) -> str:
        """The contact shown to participants."""
        return self.contact or "the researcher who sent you this link"

    def _get_raters(self) -> Raters:
        if not (self.blind and self.blind.raters):
            raise InputError(f"This study has no part for raters. Please write to {self.researcher}.")
        return self.blind.raters

    def get_consent_text(self, *, is_rater: bool) -> str:
        """Return the consent text in Markdown, with the mandatory sharing notice and contact line appended."""
        paragraphs = [self._get_raters().consent if is_rater else self.consent]
        if self.blind and not is_rater:
            paragraphs.append(_SHARING_NOTICE)
        return "\n\n".join([*paragraphs, f"If you have questions, write to {self.researcher}."])

    def get_instructions(self, *, is_rater: bool) -> str:
        """Return the instructions in Markdown."""
        return self._get_raters().instructions if is_rater else self.instructions

    @property
    def fingerprint(self) -> str:
        """A hash that is equal for two designs only if their results may be pooled."""
        return sha256(json.dumps(self.dump_measurement_keys()).encode()).hexdigest()[:8]

    def dump_measurement_keys(self) -> dict[str, Any]:
        """Return the keys that can affect a result, which exclude the contact and the completion code."""
        return self.model_dump(include=_MEASUREMENT_KEYS)

    def dump_for_log(self) -> dict[str, Any]:
        """Return the keys stored in each participant's log, which exclude those with a completion code."""
        return self.model_dump(exclude={"completion_code", "redirect_url"})


_ERROR_MESSAGES = {
    "missing": "{key} is missing.",
    "extra_forbidden": "{key} is not a key of a study file. Check its spelling, and the [section] above it.",
    "literal_error": "{key} must be {expected}, not {input}.",
    "greater_than": "{key} must be more than {gt:g}, not {input}.",
    "greater_than_equal": "{key} must be at least {ge:g}, not {input}.",
    "less_than_equal": "{key} must be at most {le:g}, not {input}.",
    "too_short": "{key} must have {min_length} or more entries, and has {actual_length}.",
    "string": "{key} must be text in quotation marks, not {input}.",
    "int": "{key} must be a whole number, not {input}.",
    "float": "{key} must be a number, not {input}.",
    "bool": "{key} must be true or false, not {input}.",
    "list": "{key} must be a list in square brackets, not {input}.",
    "dict": "{key} must be a [section] with keys of its own, not {input}.",
    "model": "{key} must be a [section] with keys of its own, not {input}.",
}
"""A message for each pydantic error type, or for the first word of a family such as `int_parsing` and `int_type`."""


def _describe_validation_error(error: Mapping[str, Any]) -> str:
    """Turn one pydantic error into a sentence in the terms of the TOML file, with list entries numbered from 1."""
    location = [part for part in error["loc"] if part != "[key]"]
    key = "".join(f" (entry {part + 1})" if isinstance(part, int) else f".{part}" for part in location).lstrip(".")
    key = re.sub(r"^(.* \(entry \d+\))\.(.*)$", r"\2 of \1", key)
    context = error.get("ctx", {})
    if error["type"] == "value_error":  # Our own validators raise complete messages.
        return f"{key} {context['error']}.".lstrip()
    fallback = _ERROR_MESSAGES.get(error["type"].partition("_")[0], "{key} cannot be {input}.")
    value = json.dumps(error["input"], ensure_ascii=False, default=str)
    return _ERROR_MESSAGES.get(error["type"], fallback).format(key=key, input=shorten(value, 60), **context)


def load_design(source: str | Path) -> Design:
    """Read and validate a study file, or raise an `InputError`. The `source` "default" is the shipped study."""
    prefix = f"Cannot use the study {source}:"
    try:
        text = (DEFAULT if source == "default" else Path(source)).read_text(encoding="utf-8-sig")
        return Design.model_validate(tomllib.loads(text))
    except ValidationError as error:
        raise InputError("\n- ".join([prefix, *map(_describe_validation_error, error.errors())])) from error
    except tomllib.TOMLDecodeError as error:
        advice = "Check that line for a missing or curly quotation mark, or a repeated key."
        raise InputError(f"{prefix} it is not valid TOML. {error}. {advice}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{prefix} it is not UTF-8 text. Save it as UTF-8.") from error
    except OSError as error:
        raise InputError(f"{prefix} {describe_error(error)}") from error


def create_study_text(stem: str) -> str:
    """Return the default study's TOML with a unique `name` derived from `stem`."""
    slug = "-".join(re.findall(r"[A-Za-z0-9]+", stem))[:50] or "study"
    name_line = f'name = "{slug}-{secrets.token_hex(3)}"'
    return re.sub(r"^name = .*$", name_line, DEFAULT.read_text(encoding="utf-8"), count=1, flags=re.MULTILINE)


def get_controls(conditions: Iterable[str]) -> list[str]:
    """Return the control conditions, each of which has one planned comparison with BNF."""
    return sorted(set(conditions) - {"bnf"})


ASSISTANTS = ("Assistant A", "Assistant B", "Assistant C")


@dataclass(frozen=True)
class Trial:
    """One story to write: a prompt under a condition."""

    condition: Condition
    assistant: str
    """The blinded name of the condition, which depends only on its position in the order."""
    prompt: int
    """The index into `Design.prompts`."""
    task: str
    title: str
    planted: bool
    intended: str = ""

    @property
    def expected_title(self) -> str:
        """The title without its planted error. Empty if the participant chooses it or the design omits it."""
        return self.intended if self.planted else self.title


def build_cells(design: Design) -> list[list[Trial]]:
    """Return the counterbalancing cells: every order of the conditions, crossed with every first prompt set.

    Each cell is one participant's list of trials. Across all cells, each prompt occurs equally often with each
    condition at each position.
    """
    set_size = design.set_size
    set_count = len(design.prompts) // set_size
    all_cells = []
    for first_set, order in product(range(set_count), permutations(design.conditions)):
        trials = []
        for position, condition in enumerate(order):
            start = (first_set + position) % set_count * set_size
            for index in range(start, start + set_size):
                prompt = design.prompts[index]
                trials.append(Trial(condition, ASSISTANTS[position], index, **prompt.model_dump()))
        all_cells.append(trials)
    return all_cells


def get_condition_order(trials: Iterable[Trial]) -> tuple[str, ...]:
    """Return the conditions of `trials` in order, each once."""
    return tuple(dict.fromkeys(trial.condition for trial in trials))
