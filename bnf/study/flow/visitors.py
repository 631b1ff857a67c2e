"""Visitor identity: the parameters of the link, and the resume code that authenticates it."""

import re
import secrets
from dataclasses import dataclass, field
from typing import Self
from urllib.parse import parse_qsl

from bnf.errors import InputError
from bnf.study.design import Design
from bnf.study.participants import hash_text

_CODE_ALPHABET = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
"""Excludes visually ambiguous characters."""
_CODE_LENGTH = 12
"""12 characters have 59 bits of entropy, and are short enough to write down."""
_MAX_VALUE_LENGTH = 100


def _hyphenate(letters: str) -> str:
    return "-".join(re.findall(".{1,4}", letters))


def generate_resume_code() -> str:
    """Generate a participant's secret. Their browser stores it, and typing it opens their record in another."""
    return _hyphenate("".join(secrets.choice(_CODE_ALPHABET) for _ in range(_CODE_LENGTH)))


def normalize_resume_code(text: str) -> str:
    """Normalize the case, spaces and hyphens of a typed resume code."""
    return _hyphenate(re.sub(r"\W", "", text).upper())


@dataclass(frozen=True)
class Link:
    """The parsed query string of a participant's link."""

    participant: str
    """Empty if the link has no id."""
    query: str = ""
    is_rater: bool = False
    logged: dict[str, str] = field(default_factory=dict)
    """The parameters that the study asks to store, such as Prolific's session."""
    unknown: dict[str, str] = field(default_factory=dict)

    @classmethod
    def parse(cls, design: Design, query: str) -> Self:
        """Parse `query`, or raise an `InputError` if its participant id is invalid."""
        # A link is not form data: its "+", as in an email address, is a literal character.
        parameters = parse_qsl(query.lstrip("?").replace("+", "%2B"))
        values = {name.lower(): value.strip() for name, value in parameters}
        ids = [values.pop(name.lower(), "") for name in design.id_parameters]
        participant = next(filter(None, ids), "")
        # An unfilled placeholder such as {{%PROLIFIC_PID%}} would make everybody one participant.
        if not re.fullmatch(rf"[\w.@+'-]{{0,{_MAX_VALUE_LENGTH}}}", participant):
            raise InputError(
                "The participant id in your link is not valid. Please use the link that you were sent, or write to "
                f"{design.researcher}."
            )
        is_rater = values.pop("role", "").lower() == "rater"
        logged = {}
        for name in design.logged_parameters:
            if name.lower() in values:
                logged[name] = values.pop(name.lower())[:_MAX_VALUE_LENGTH]
        # Gradio and the Hub add parameters of their own, such as __theme.
        unknown = {name: value for name, value in values.items() if not name.startswith("_")}
        return cls(participant, query, is_rater, logged, unknown)

    @property
    def owner(self) -> str:
        """A hash that distinguishes personal links. Empty for a link with neither an id nor unknown parameters."""
        if self.participant:
            return hash_text(self.participant)
        return hash_text(repr(sorted(self.unknown.items()))) if self.unknown else ""


@dataclass(frozen=True)
class Visitor:
    """Someone with the study's page open."""

    link: Link
    secret: str
    """The resume code. The id in a link is not secret, so it cannot authenticate."""

    @property
    def participant(self) -> str:
        """The link's participant id, or else an id derived from `secret`."""
        return self.link.participant or f"random-{hash_text('id' + self.secret)[:12]}"

    @property
    def secret_hash(self) -> str:
        """The hash of `secret`, which the log stores under the key `browser`."""
        return hash_text(self.secret)
