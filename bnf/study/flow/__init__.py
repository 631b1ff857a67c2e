"""A running study: visitor identification, assignment, and the server-side state machine of stages."""

from bnf.study.flow.answers import NO_PREFERENCE, PAIR_CHOICES, get_preference_choices, get_statements
from bnf.study.flow.arrival import BrowserState, resolve_arrival
from bnf.study.flow.study import ConsentChangedError, LockedError, OpenStory, StoryClosedError, Study
from bnf.study.flow.visitors import Visitor, generate_resume_code, normalize_resume_code

__all__ = [
    "NO_PREFERENCE",
    "PAIR_CHOICES",
    "BrowserState",
    "ConsentChangedError",
    "LockedError",
    "OpenStory",
    "StoryClosedError",
    "Study",
    "Visitor",
    "generate_resume_code",
    "get_preference_choices",
    "get_statements",
    "normalize_resume_code",
    "resolve_arrival",
]
