"""Resolution of the record that a page opens on load, in a browser that several people may share.

A browser stores one participant's resume code. Once it is replaced, that participant must type their code to resume.
"""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from bnf.study.flow.study import Study
from bnf.study.flow.visitors import generate_resume_code


class StoredParticipant(BaseModel):
    """The participant stored in a browser's localStorage."""

    secret: str
    owner: str
    """The `Link.owner` of their link."""


class BrowserState(BaseModel):
    """The state that a page reports on load."""

    query: str
    stored: StoredParticipant | None = None
    navigation_type: Literal["link", "reload", "other"] = "link"
    """`reload` only if this tab was showing the stored participant. History navigation is `other`."""


@dataclass(frozen=True)
class Arrival:
    """The outcome of `resolve_arrival`."""

    secret: str
    must_ask: bool = False
    """Whether the visitor must confirm their identity before the record is shown."""
    takes_over: bool = False
    """Whether the browser replaces its stored participant before this visitor has consented."""


def resolve_arrival(study: Study, browser: BrowserState) -> Arrival:
    """Choose between the browser's stored participant and a new one."""
    newcomer = study.identify_visitor(generate_resume_code(), browser.query)
    link, stored = newcomer.link, browser.stored
    if stored is None:
        return Arrival(newcomer.secret, takes_over=True)

    is_same_link = stored.owner == link.owner
    record = study.find_record(study.identify_visitor(stored.secret, browser.query)) if is_same_link else None
    if record is not None and record.events:
        is_same_person = bool(link.participant) or browser.navigation_type == "reload"
        if is_same_person:
            return Arrival(stored.secret)
        if record.stage not in ("done", "erased"):
            return Arrival(stored.secret, must_ask=True)
        return Arrival(newcomer.secret, takes_over=browser.navigation_type == "link")
    if record is not None:  # They have been here, but have not yet consented.
        return Arrival(stored.secret)

    # History navigation, or a link without parameters, must not evict the stored participant.
    return Arrival(newcomer.secret, takes_over=browser.navigation_type == "link" and bool(link.owner))
