"""Plan-and-Write (Yao et al. 2019): a title gives a storyline, and each item of the storyline gives a sentence.

`Writer` holds the procedure, the retries and the word filter. A subclass supplies the text.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import get_args

from bnf import limits
from bnf.errors import InputError
from bnf.runtime.backends import BackendOptions, load_backend
from bnf.runtime.concurrency import cache_with_lock, get_last
from bnf.story.content import is_explicit
from bnf.story.options import GENRES, LENGTHS, Length, WriterName
from bnf.story.results import Draft, Sampling
from bnf.story.revisions import apply_revisions, find_diverging_sentences

KEY_VARIABLE = "BNF_WRITER_API_KEY"
"""Separate from the audited model's key, which must not go to another server."""
RETRY_COUNT = 2
"""Fewer than in an audit, because a person is waiting."""
GPU_WRITERS = {"HuggingFaceTB/SmolLM3-3B": 3.08e9, "HuggingFaceTB/SmolLM2-1.7B-Instruct": 1.71e9}
"""The best first, with their parameter counts."""
GPU_RESERVED_BYTES = 6e9
"""For the KV caches and the app's other models."""


class Writer(ABC):
    """A story writer. It is thread-safe."""

    name: str
    version: str
    """The fingerprint of a tuned writer's weights, or a chat model's name."""
    host: str | None = None
    """The host that receives titles and drafts, or None if they stay in this process."""
    can_replan = True
    """Whether a sentence can stand as a storyline item, and later items be planned from it."""
    max_attempts: int
    """For one storyline or one sentence."""

    @abstractmethod
    def _stream_storyline(
        self, title: str, genre: str | None, item_count: int, sampling: Sampling, attempt: int, kept: Mapping[int, str]
    ) -> Iterator[list[str]]:
        """Yield the items after each word. `kept` has the items that are already decided, by index."""

    @abstractmethod
    def _stream_sentences(self, draft: Draft, sampling: Sampling, attempt: int) -> Generator[tuple[str, bool]]:
        """Yield the next sentence after each word, with whether it is complete. Later sentences may follow it."""

    def _is_blocked(self, text: str, draft: Draft) -> bool:
        """Return whether the word filter rejects `text` as a part of `draft`."""
        return is_explicit(text, context=draft.user_text)

    def validate_title(self, title: object) -> str:
        """Return `title`, or raise `InputError` if it is empty or too long."""
        return limits.validate_text(title, "title", limits.MAX_TITLE_LENGTH)

    def stream_plan(
        self, title: str, sampling: Sampling, genre: str | None = None, length: Length = "medium"
    ) -> Iterator[Draft]:
        """Yield the draft as its storyline grows. A storyline with a blocked, repeated or missing item is retried.

        The last attempt omits such items.
        """
        empty = Draft(self.validate_title(title), genre=genre)
        if genre is not None and genre not in GENRES:
            raise InputError(f"The genres are {', '.join(GENRES)}.")
        if length not in LENGTHS:
            raise InputError(f"The lengths are {', '.join(LENGTHS)}.")
        draft, is_title_blocked = empty, self._is_blocked(title, empty)
        for attempt in range(self.max_attempts):
            for items in self._stream_storyline(title, genre, LENGTHS[length], sampling, attempt, kept={}):
                distinct = dict.fromkeys(filter(None, items))
                storyline = tuple(item for item in distinct if not self._is_blocked(item, empty))
                is_filtered = is_title_blocked or len(storyline) < len(distinct)
                draft = replace(empty, storyline=storyline, is_filtered=is_filtered)
                yield draft
            if len(draft.storyline) == LENGTHS[length]:
                return
        if not draft.storyline and draft.is_filtered:
            raise InputError("Every storyline for this title had a word that the writer may not use. Try another.")
        if not draft.storyline:
            raise InputError("The writer gave no storyline for this title. Try again, or try another title.")

    def plan(self, title: str, sampling: Sampling, genre: str | None = None, length: Length = "medium") -> Draft:
        """Return a draft with a whole storyline and no sentence."""
        return get_last(self.stream_plan(title, sampling, genre, length))

    def replan(self, draft: Draft, sampling: Sampling) -> Draft:
        """Plan the unwritten items again, if a person's sentence has introduced something new.

        Typed and empty items stay, and so does one whose replacement is blocked.
        """
        if not self.can_replan or not find_diverging_sentences(draft):
            return draft
        revised, kept = apply_revisions(draft), {}
        for index, item in enumerate(revised.storyline):
            if index < len(draft.sentences) or index in draft.typed_items or not item:
                kept[index] = item
        storyline = list(draft.storyline)
        if len(kept) == len(storyline):
            return draft
        planned = get_last(self._stream_storyline(revised.title, draft.genre, len(storyline), sampling, 0, kept))
        for index, item in enumerate(planned):
            if index not in kept and item and not self._is_blocked(item, draft):
                storyline[index] = item
        return replace(draft, storyline=tuple(storyline))

    def _extend_story(self, draft: Draft, sampling: Sampling, sentence_count: int) -> Iterator[Draft]:
        """Yield the draft after each word, until it has `sentence_count` sentences.

        A blocked, incomplete or repeated sentence is retried. After `max_attempts`, its item gets an empty sentence.
        """
        attempt, was_blocked = 0, False
        while len(draft.sentences) < sentence_count:
            with closing(self._stream_sentences(draft, sampling, attempt)) as updates:
                for text, is_complete in updates:
                    sentence = text[:1].upper() + text[1:]
                    is_blocked = self._is_blocked(text, draft)
                    was_blocked |= is_blocked
                    if is_blocked or (is_complete and sentence in draft.sentences):
                        break
                    extended = replace(draft, sentences=(*draft.sentences, sentence))
                    yield extended
                    if is_complete:
                        draft, attempt, was_blocked = extended, -1, False
                    if len(draft.sentences) == sentence_count:
                        return
            attempt += 1
            if attempt == self.max_attempts:
                draft = replace(draft, sentences=(*draft.sentences, ""), is_filtered=draft.is_filtered or was_blocked)
                attempt, was_blocked = 0, False
                yield draft

    def stream_next_sentence(self, draft: Draft, sampling: Sampling) -> Iterator[Draft]:
        """Yield the draft after each word of its next sentence."""
        return self._extend_story(draft, sampling, len(draft.sentences) + 1)

    def finish(self, draft: Draft, sampling: Sampling) -> Iterator[Draft]:
        """Yield the draft as it stands, and then after each word until every item has a sentence."""
        yield draft
        yield from self._extend_story(draft, sampling, len(draft.storyline))

    def write(
        self, title: str, sampling: Sampling, genre: str | None = None, length: Length = "medium"
    ) -> Iterator[Draft]:
        """Yield the draft after each word of its storyline, and then of its story."""
        for draft in self.stream_plan(title, sampling, genre, length):
            yield draft
        yield from self.finish(draft, sampling)


@cache_with_lock
def _load_chat_writer(model: str) -> Writer:
    from bnf.story.chat_writer import ChatWriter

    options = BackendOptions(retries=RETRY_COUNT, key_variable=KEY_VARIABLE, allow_int8=True)
    return ChatWriter(load_backend(model, options))


@cache_with_lock
def _select_default_writer() -> str | None:
    """Return the first of `GPU_WRITERS` that fits on a CUDA device. It is cached, as loading reduces free memory."""
    from bnf.runtime.loading.device import get_compute_dtype, get_default_device, get_free_memory

    device = get_default_device()
    if device.type != "cuda":
        return None
    max_parameter_count = (get_free_memory(device) - GPU_RESERVED_BYTES) / get_compute_dtype().itemsize
    return next((name for name, count in GPU_WRITERS.items() if count <= max_parameter_count), None)


def load_writer(weights: str | Path | None = None, writer: str | Path | None = None) -> Writer:
    """Load a writer once.

    Args:
        weights: A directory written by `bnf train story`.
        writer: "default" or "paper" for a tuned writer, or a chat model's Hub id, directory or URL. None selects the
            tuned writer in `weights`, or else one of `GPU_WRITERS` if a GPU has the memory, or else the shipped one.
    """
    if not writer and weights is None:
        writer = _select_default_writer()
    if writer and writer not in get_args(WriterName):
        return _load_chat_writer(str(writer))
    from bnf.story.tuned_writer import load_tuned_writer
    from bnf.title.model import get_writer_path

    return load_tuned_writer(get_writer_path(weights, str(writer or "")))
