"""Plan-and-Write by any chat model, with no training: one request for the storyline, and one for the sentences."""

import hashlib
import json
import re
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import lru_cache

from bnf import limits
from bnf.errors import InputError
from bnf.runtime.backends import REFUSED, Backend, Prompt, markdown_to_text
from bnf.story.results import Draft, Sampling
from bnf.story.revisions import apply_revisions
from bnf.story.writer import Writer
from bnf.text.words import normalize_text

MAX_ITEM_TOKENS, MAX_SENTENCE_TOKENS = 40, 80
"""The token limit of a reply, for each line that it should have."""
PLAN_PROMPT = (
    "Plan a very short story with one named main character, one problem and a clear ending. Each event follows "
    "sensibly from the one before. Reply only with a numbered list of exactly {count} events, each at most 10 words."
    "\n{genre}Title: {title}"
)
REPLAN_PROMPT = "\nThese events are fixed, and the others must fit them:\n{kept}\nWrite events {first} to {count}."
STORY_PROMPT = (
    "Now tell the story in the past tense, as a numbered list: for each event, one vivid sentence of 15 to 25 words."
)
CONTINUATION_PROMPT = (
    "\nIt begins as follows, which overrides the title and the plan:\n{sentences}\nWrite only {remaining}."
)
MAX_PREAMBLE_SENTENCES = 3
"""Up to this many sentences of prose are not yet complete entries, because a list may still follow them."""
_MARKER = re.compile(r"[\s*_#]*(?:(?:(?:event|sentence|step) )?\d{1,2}[.):](?!\d)|[-•*](?= ))[\s*_]*?(?=\s|$)", re.I)
_HEADING = re.compile(r"#.*|.*:\W*|\W*title:.*|\*\*[^*]*\*\*|\W*", re.IGNORECASE)
_SENTENCE_END = re.compile(r"(?<!\b[DM]r\.)(?<!\bMrs\.)(?<!\b[MS][st]\.)(?:(?<=[.!?])|(?<=[.!?][\"”])) +(?=[\"“A-Z])")
_MARKUP = re.compile(r"[*_`\[\\]")


def format_list(lines: Mapping[int, str]) -> str:
    """Number each line that is not empty by its index, from 1."""
    return "\n".join(f"{index + 1}. {normalize_text(line).strip()}" for index, line in sorted(lines.items()) if line)


@lru_cache(maxsize=4096)  # A stream's earlier lines are parsed again after each word.
def _clean_line(line: str) -> str:
    if _MARKUP.search(line):
        line = markdown_to_text(line.strip()).replace("**", "")
    return normalize_text(line).strip()


def parse_list(reply: str, *, is_complete: bool) -> tuple[list[str], str]:
    """Return the complete entries of `reply`, and the whole words of the entry in progress unless it `is_complete`.

    Text around a list is ignored. A reply with no list is split into sentences.
    """
    lines = reply.splitlines()
    markers = [_MARKER.match(line) for line in lines]
    if any(markers):
        entries = [line[marker.end() :] for line, marker in zip(lines, markers, strict=True) if marker]
        partial = "" if is_complete or not markers[-1] else entries.pop()
    else:
        prose = [line for line in lines if not _HEADING.fullmatch(line.strip())]
        entries = [sentence for line in prose for sentence in _SENTENCE_END.split(line)]
        if not is_complete and len(entries) <= MAX_PREAMBLE_SENTENCES:
            entries = [f"{entries[0]} "] if len(entries) > 1 else entries
        partial = "" if is_complete or not entries else entries.pop()
    return list(filter(None, map(_clean_line, entries))), _clean_line(partial.rpartition(" ")[0])


def _format_plan_prompt(title: str, genre: str | None, item_count: int) -> str:
    """The title is quoted on one line, so that it cannot add a line to the prompt."""
    quoted_title = json.dumps(normalize_text(title).strip(), ensure_ascii=False)
    return PLAN_PROMPT.format(count=item_count, genre=f"Genre: {genre}\n" if genre else "", title=quoted_title)


class ChatWriter(Writer):
    """A `Writer` on a `Backend`. Each prompt extends the one before, so that a server can reuse its prefix cache."""

    max_attempts = 3

    def __init__(self, backend: Backend) -> None:
        self._backend, self.host = backend, backend.host
        self.name = self.version = backend.name

    def _stream_lines(
        self, prompt: Prompt, sampling: Sampling, salt: str, known: Sequence[str]
    ) -> Generator[tuple[list[str], str]]:
        """Yield the reply's complete lines and the line in progress, without `known` lines that the model repeats."""
        seed = int.from_bytes(hashlib.sha256(f"{int(sampling.seed)} {salt}".encode()).digest()[:4]) >> 1
        prompt = replace(prompt, temperature=sampling.diversity, top_p=sampling.top_p, seed=seed, allow_reasoning=False)
        known_keys = set(map(_normalize_line, known))
        with closing(self._backend.stream(prompt)) as replies:
            for reply in replies:
                if reply.fault.startswith(REFUSED):
                    raise InputError("The writer declined to write this. Change the title or the text, and try again.")
                lines, partial = parse_list(reply.text, is_complete=not (reply.is_partial or reply.fault))
                lines = [line for line in lines if _normalize_line(line) not in known_keys]
                yield lines, "" if reply.fault else partial

    def _stream_storyline(
        self, title: str, genre: str | None, item_count: int, sampling: Sampling, attempt: int, kept: Mapping[int, str]
    ) -> Iterator[list[str]]:
        text = _format_plan_prompt(title, genre, item_count)
        first = min(set(range(item_count)) - set(kept))
        if kept:
            text += REPLAN_PROMPT.format(kept=format_list(kept), first=first + 1, count=item_count)
        given = [kept[index] for index in range(first)]
        prompt = Prompt(text, max_tokens=MAX_ITEM_TOKENS * item_count)
        for lines, partial in self._stream_lines(prompt, sampling, f"plan {attempt}", given):
            items = [line.rstrip(".")[: limits.MAX_TITLE_LENGTH] for line in [*lines, partial] if line]
            if items or kept:
                yield (given + items)[:item_count]
            if first + len(lines) >= item_count:
                return

    def _build_story_prompt(self, draft: Draft) -> Prompt:
        draft, text = apply_revisions(draft), STORY_PROMPT
        first, count = len(draft.sentences) + 1, len(draft.storyline)
        if draft.sentences:
            remaining = f"sentences {first} to {count}" if first < count else f"sentence {first}"
            text += CONTINUATION_PROMPT.format(
                sentences=format_list(dict(enumerate(draft.sentences))), remaining=remaining
            )
        storyline = {index: f"{item}." if item else "The story goes on." for index, item in enumerate(draft.storyline)}
        plan = _format_plan_prompt(draft.title, draft.genre, count), format_list(storyline)
        return Prompt(text, examples=(plan,), max_tokens=MAX_SENTENCE_TOKENS * count)

    def _stream_sentences(self, draft: Draft, sampling: Sampling, attempt: int) -> Generator[tuple[str, bool]]:
        prompt, salt = self._build_story_prompt(draft), f"sentence {len(draft.sentences)} {attempt}"
        emitted: list[str] = []
        with closing(self._stream_lines(prompt, sampling, salt, draft.sentences)) as updates:
            for lines, partial in updates:
                if lines[: len(emitted)] != emitted:
                    return  # A retry restarted the reply. The next request continues from the sentences so far.
                for line in lines[len(emitted) :]:
                    if len(line) > limits.MAX_SENTENCE_LENGTH:
                        return
                    emitted.append(line)
                    yield line, True
                if partial:
                    yield partial, False


def _normalize_line(line: str) -> str:
    return re.sub(r"\W+", "", line).lower()
