"""The co-writer's request handlers. They are stateless: each request carries the whole draft."""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from dataclasses import asdict, dataclass, field
from html import unescape
from typing import Annotated, Any, Literal

import gradio as gr
from pydantic import BaseModel, Field

from bnf import limits
from bnf.errors import BnfError, InputError
from bnf.runtime.concurrency import CANCEL_EVENT
from bnf.story.manuscript import Manuscript
from bnf.story.results import Draft
from bnf.study.flow import OpenStory, StoryClosedError
from bnf.title.results import Word
from bnf.ui import queues
from bnf.ui.cancellation import get_cancel_scope
from bnf.ui.components import parse_request
from bnf.ui.services import Services
from bnf.viz.title import serialize_span

FindFlagged = Callable[[str, Sequence[str]], list[Word]]
"""Returns the flagged words of a text, given the kept words."""
Count = Annotated[int, Field(ge=0, le=10**6)]


@dataclass(frozen=True)
class Host:
    """The configuration that the embedding page supplies."""

    find_flagged: FindFlagged | None
    """None disables the check."""
    story: OpenStory | None = None
    """Where a study keeps the draft and logs its events. With None, the server stores nothing."""
    fixed: dict[str, Any] = field(default_factory=dict)
    """Settings that override the draft's."""


class _Message(BaseModel):
    name: Literal["check", "plan", "sentence", "stop", "save"]
    context: str
    request: dict[str, Any]


class _CheckRequest(BaseModel):
    text: str
    words: list[str] = []


class _GenerationRequest(BaseModel):
    action: Literal["plan", "next", "finish", "rewrite", "continue"]
    """The button that was pressed."""
    draft: Manuscript
    retry_count: Count
    line_index: Count = 0


class _Event(BaseModel):
    name: Literal["check_shown", "suggestion_accepted", "suggestion_refused", "stop", "undo", "redo", "restart"]
    details: dict[str, Any]


class StorySubmission(BaseModel):
    """A draft, and its base version on the server."""

    base: Count
    draft: Manuscript


class _SaveRequest(StorySubmission):
    events: list[_Event]


def _check_text(_services: Services, host: Host, request: dict[str, Any]) -> dict[str, Any]:
    body = parse_request(_CheckRequest, request)
    try:
        text = limits.validate_text(body.text, "text", limits.MAX_SENTENCE_LENGTH)
        words = host.find_flagged(text, limits.validate_words(body.words)) if host.find_flagged else []
    except InputError:
        words = []  # The writer rejects such a text too, and names its line.
    doubts = [{"text": word.text, "suggestions": word.suggestions, **serialize_span(text, word.span)} for word in words]
    return {"doubts": doubts}


def _parse_generation(host: Host, request: dict[str, Any]) -> _GenerationRequest:
    body = parse_request(_GenerationRequest, request)
    return body.model_copy(update={"draft": body.draft.model_copy(update=host.fixed)})


def _log_generation(services: Services, host: Host, body: _GenerationRequest, result: dict[str, Any]) -> None:
    if host.story is None:
        return
    writer = services.writer()
    details = {"action": body.action, "weights": writer.version, "writer": writer.name, "writer_host": writer.host}
    details |= {"genre": body.draft.genre, "length": body.draft.length}
    details |= asdict(body.draft.get_sampling(body.retry_count))
    host.story.log_event("generation", details | result)


def _get_filter_notice(draft: Draft) -> dict[str, str]:
    return {"notice": draft.filter_note} if draft.is_filtered else {}


def _plan_storyline(services: Services, host: Host, request: dict[str, Any]) -> dict[str, Any]:
    body = _parse_generation(host, request)
    planned = body.draft.plan(services.writer(), body.draft.get_sampling(body.retry_count))
    reply = {"items": list(planned.storyline), **_get_filter_notice(planned)}
    _log_generation(services, host, body, {"title": body.draft.title.text} | reply)
    return reply


def _write_sentence(services: Services, host: Host, request: dict[str, Any]) -> dict[str, Any]:
    body = _parse_generation(host, request)
    sampling = body.draft.get_sampling(body.retry_count)
    draft = body.draft.replan(services.writer(), sampling, body.line_index)
    written = draft.write_sentence(services.writer(), sampling, body.line_index)
    reply: dict[str, Any] = {"sentence": written.sentences[-1], **_get_filter_notice(written)}
    if draft != body.draft:
        reply["replanned"] = {"items": [line.item.text for line in draft.lines], "followed": draft.followed}
    _log_generation(services, host, body, {"line": body.line_index + 1} | reply)
    return reply


def _save_draft(_services: Services, host: Host, request: dict[str, Any]) -> dict[str, Any]:
    if host.story is None:
        raise InputError("This server keeps no drafts.")
    body = parse_request(_SaveRequest, request)
    draft = body.draft.model_dump()
    saved = host.story.save(body.base, draft, [(event.name, event.details) for event in body.events])
    return {"version": saved.version, "newer": None if saved.draft == draft else saved.draft}


_HANDLERS = {
    "check": queues.TITLES(_check_text),
    "plan": queues.SENTENCES(_plan_storyline),
    "sentence": queues.SENTENCES(_write_sentence),
    "save": _save_draft,
}


def handle_request(message: Any, services: Services, get_host: Callable[[str], Host]) -> dict[str, Any]:
    """Return the reply, or an `error` to show, with `closed` if the task has ended."""
    try:
        body = parse_request(_Message, message)
        context = copy_context()
        if body.name in ("plan", "sentence", "stop"):
            context.run(CANCEL_EVENT.set, get_cancel_scope("co-writer").cancel_earlier_requests())
        if body.name == "stop":
            return {}
        return context.run(_HANDLERS[body.name], services, get_host(body.context), body.request)
    except BnfError as error:
        return {"error": str(error), "closed": isinstance(error, StoryClosedError)}
    except gr.Error as error:  # A queue has converted the error to Gradio's, whose message is HTML.
        return {"error": unescape(error.message), "closed": isinstance(error.__cause__, StoryClosedError)}
