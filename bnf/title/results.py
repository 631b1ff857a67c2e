"""The results of the title check. This module imports no model code."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np

from bnf.core import Diagnosis, Measure
from bnf.core.itr import FloatArray
from bnf.display import NotebookDisplay
from bnf.text.words import Span, apply_edits

Level = Literal["hidden", "storyline", "story"]
StoryVerdict = Literal["fits", "does not fit", "cannot tell"]
NOT_UNDERSTOOD = "The model does not understand this."


@dataclass(frozen=True)
class Token:
    """One token of a title, with its log-probabilities in nats."""

    text: str
    log_prior: float
    log_inverse: float
    itr: float


def build_tokens(
    text: str, spans: Sequence[Span], log_prior: FloatArray, log_inverse: FloatArray, measure: Measure
) -> list[Token]:
    """Return the tokens at `spans` of `text`. The tokens of one character, such as an emoji, are merged."""
    ends = np.array([span.end for span in spans])
    tokens, start = [], 0
    for end in sorted(set(ends.tolist()) - {0}):  # The tokens that end at 0 belong to the prompt.
        prior, inverse = log_prior[ends == end].sum(keepdims=True), log_inverse[ends == end].sum(keepdims=True)
        tokens.append(Token(text[start:end], prior.item(), inverse.item(), Diagnosis(inverse, prior, "", measure).itr))
        start = end
    return tokens


@dataclass(frozen=True)
class Word:
    """The characters of a text from `start` to `end`. Two words that one suggestion joins are one `Word`."""

    text: str
    start: int
    end: int
    itr: float
    flagged: bool = False
    suggestions: list[str] = field(default_factory=list)
    """Replacements for `text`, best first."""
    read_as: str = ""
    """The first suggestion of a flagged word, and otherwise `text`."""
    probability: float = 1.0
    """The inverse's probability of `read_as`."""
    confident: bool = False
    """Whether the first suggestion may be applied without asking."""

    @property
    def span(self) -> Span:
        """The range from `start` to `end`."""
        return Span(self.start, self.end)


def apply_fixes(text: str, words: Iterable[Word]) -> str:
    """Replace each of `words` by its first suggestion."""
    return apply_edits(text, [(word.span, word.suggestions[0]) for word in words])


@dataclass(frozen=True)
class TextCheck:
    """A text and the words that were checked in it. For a whole text, `words` has only the flagged ones."""

    text: str
    words: list[Word]

    @property
    def flagged(self) -> list[Word]:
        """The words with an ITR below the threshold. Each has at least one suggestion."""
        return [word for word in self.words if word.flagged]

    @property
    def confident(self) -> list[Word]:
        """The flagged words whose first suggestion may be applied without asking."""
        return [word for word in self.flagged if word.confident]

    @property
    def uncertain(self) -> list[Word]:
        """The other flagged words."""
        return [word for word in self.flagged if not word.confident]

    @property
    def ok(self) -> bool:
        """Whether no word is flagged."""
        return not self.flagged

    @property
    def corrected(self) -> str:
        """The text with the first suggestion of every flagged word."""
        return apply_fixes(self.text, self.flagged)

    @property
    def autocorrected(self) -> str:
        """The text with only the confident fixes."""
        return apply_fixes(self.text, self.confident)

    def accept_fixes(self, fixes: Mapping[str, str]) -> Self:
        """Return a copy in which each suggestion in `fixes`, by typed word, is the only one and is confident."""
        words = []
        for word in self.words:
            fix = fixes.get(word.text, "")
            is_accepted = fix in word.suggestions
            words.append(replace(word, suggestions=[fix], read_as=fix, confident=True) if is_accepted else word)
        return replace(self, words=words)

    def to_dict(self) -> dict[str, Any]:
        """Return the result as JSON values."""
        names = ("text", "ok", "corrected", "autocorrected")
        return {name: getattr(self, name) for name in names} | {"words": [asdict(word) for word in self.words]}


@dataclass(frozen=True)
class TitleCheck(TextCheck, NotebookDisplay):
    """The verdict on one title or sentence, with the ITR of each word and token."""

    understood: bool
    """False for another language or random keystrokes, in which no word is flagged."""
    tokens: list[Token]
    diagnosis: Diagnosis
    """ITR by word, without the language check."""
    word_threshold: float | None = None
    """The ITR below which a word is flagged. It is None at the paper's levels, which do not decide the verdict."""

    @property
    def ok(self) -> bool:
        """Whether the title is English and no word is flagged."""
        return self.understood and not self.flagged

    @property
    def itr(self) -> float:
        """The title's ITR. Higher is better understood."""
        return self.diagnosis.itr

    @property
    def verdict(self) -> str:
        """The outcome as a sentence."""
        if not self.understood:
            return NOT_UNDERSTOOD
        sentences = [f"“{word.text}” may be meant as “{word.suggestions[0]}”." for word in self.flagged]
        return " ".join(sentences) or "The model understands this title."

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `bnf title --json` prints."""
        scores = {"itr": self.itr, "itr_ok": self.diagnosis.ok, "level": self.diagnosis.level}
        return super().to_dict() | scores | {"understood": self.understood, "verdict": self.verdict}


@dataclass(frozen=True)
class StoryItr:
    """The ITR of the typed and the corrected title given a finished story, as rates."""

    typed: float
    corrected: float
    verdict: StoryVerdict
    """Whether the story is about the corrected title."""
