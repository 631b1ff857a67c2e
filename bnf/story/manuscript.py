"""The co-writer's draft, in the format in which a browser stores it.

The rules for editing it run in the browser (bnf/ui/cowriter/draft.js), so that they work offline. This module
validates a manuscript, and asks the writer for its next part.
"""

from dataclasses import replace
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field

from bnf import limits
from bnf.errors import InputError
from bnf.runtime.concurrency import get_last
from bnf.story.options import DIVERSITY, Genre, Length
from bnf.story.results import Draft, Sampling
from bnf.story.writer import Writer

MAX_LINES = 24
RETRY_SEED_OFFSET = 1_000_003
"""Added to the seed for each retry of a part. It is far from the seeds that people type."""


class _StrictModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Passage(_StrictModel):
    """A title, a storyline item or a sentence."""

    text: str = ""
    generated: str = ""
    """The model's original. The words of `text` that differ from it are the person's."""

    @property
    def author(self) -> Literal["model", "person", "both"]:
        """Who wrote `text`."""
        if self.text == self.generated:
            return "model"
        return "both" if self.generated else "person"

    def validate_text(self, name: str, max_length: int) -> str:
        """Return the text on one line, or raise an `InputError` that calls it `name` if it exceeds `max_length`."""
        text = " ".join(self.text.split())
        return limits.validate_text(text, name, max_length) if text else ""


class Line(_StrictModel):
    """A sentence, with the storyline item that it is written for. Either may be empty."""

    id: Annotated[str, Field(pattern=r"^[a-z0-9]{1,16}$")]
    item: Passage = Passage()
    sentence: Passage = Passage()


class Manuscript(_StrictModel):
    """The state that Undo restores. It holds text of any length; the limits apply to what the model reads."""

    format: Literal[1] = 1
    title: Passage = Passage()
    genre: Genre | Literal[""] = ""
    length: Length = "medium"
    seed: Annotated[int, Field(ge=0, le=2**32)] = 0
    diversity: float = DIVERSITY
    checking: bool = True
    """Whether the check is enabled. A study ignores it."""
    kept: list[str] = []
    """The flagged words that the person kept in this draft, in lower case."""
    planned_for: str = ""
    """The serialized title, genre and length from which the storyline was planned."""
    followed: list[str] = []
    """The person's sentences from which the storyline was last replanned."""
    lines: Annotated[list[Line], Field(max_length=MAX_LINES)] = []

    @property
    def nonempty_sentences(self) -> list[Passage]:
        """The sentences that are not empty."""
        return [line.sentence for line in self.lines if line.sentence.text.strip()]

    def to_plain_text(self) -> dict[str, str]:
        """Return the title, the storyline, and the story with one sentence a line."""
        items = [line.item.text for line in self.lines if line.item.text.strip()]
        story = "\n".join(sentence.text for sentence in self.nonempty_sentences)
        return {"title": self.title.text, "storyline": "; ".join(items), "story": story}

    def get_sampling(self, retry_count: int) -> Sampling:
        """Return the sampling parameters for a part that has been generated `retry_count` times before."""
        return Sampling(self.seed + RETRY_SEED_OFFSET * retry_count, self.diversity)

    def plan(self, writer: Writer, sampling: Sampling) -> Draft:
        """Return a draft with a new storyline."""
        return writer.plan(self._validate_title(), sampling, genre=self.genre or None, length=self.length)

    def replan(self, writer: Writer, sampling: Sampling, line_index: int) -> Self:
        """Replan the model's unwritten items from `line_index` on, to follow the person's earlier sentences.

        Each version of those sentences is replanned for once, so that a retry does not change the storyline.
        """
        draft = self._build_draft(line_index)
        typed_sentences = [draft.sentences[index] for index in draft.originals]
        if not typed_sentences or typed_sentences == self.followed or self.lines[line_index].sentence.text.strip():
            return self
        written = {index for index, line in enumerate(self.lines) if line.sentence.text.strip()}
        storyline = writer.replan(replace(draft, typed_items=draft.typed_items | written), sampling).storyline
        lines = list(self.lines)
        for index, line in enumerate(self.lines):
            if storyline[index] != draft.storyline[index]:
                item = Passage(text=storyline[index], generated=storyline[index])
                lines[index] = line.model_copy(update={"item": item})
        return self.model_copy(update={"lines": lines, "followed": typed_sentences})

    def write_sentence(self, writer: Writer, sampling: Sampling, index: int) -> Draft:
        """Return a draft that ends with a new sentence for line `index`, which is empty if every attempt failed."""
        return get_last(writer.stream_next_sentence(self._build_draft(index), sampling))

    def _build_draft(self, line_index: int) -> Draft:
        """Return a draft with the whole storyline, and the sentences before `line_index`."""
        if not 0 <= line_index < len(self.lines):
            raise InputError("The story has no such line.")
        storyline, sentences, originals = [], [], {}
        for index, line in enumerate(self.lines):
            storyline.append(line.item.validate_text(f"storyline item on line {index + 1}", limits.MAX_TITLE_LENGTH))
        for index, line in enumerate(self.lines[:line_index]):
            sentences.append(line.sentence.validate_text(f"sentence on line {index + 1}", limits.MAX_SENTENCE_LENGTH))
            if line.sentence.author != "model":
                originals[index] = line.sentence.generated[: limits.MAX_SENTENCE_LENGTH]
        typed = frozenset(index for index, line in enumerate(self.lines) if line.item.author != "model")
        return Draft(self._validate_title(), tuple(storyline), tuple(sentences), self.genre or None, typed, originals)

    def _validate_title(self) -> str:
        if not self.title.text.strip():
            raise InputError("Please type a title first.")
        return self.title.validate_text("title", limits.MAX_TITLE_LENGTH)
