"""The diagnosis of a text: ITR and candidate corrections for each word."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bnf.core import Diagnosis
from bnf.text.words import Span, apply_edits


class Correction(NamedTuple):
    """A replacement for the characters from `start` to `end`, with its posterior probability."""

    text: str
    probability: float
    start: int
    end: int

    @property
    def span(self) -> Span:
        """The replaced characters."""
        return Span(self.start, self.end)


@dataclass(frozen=True, eq=False)
class WordDiagnosis(Diagnosis):
    """A diagnosis whose parts are the words of `text`."""

    text: str = ""
    spans: list[tuple[int, int]] = field(default_factory=list)
    """Each word's start and end offsets."""
    guesses: list[list[Correction]] = field(default_factory=list)
    """Each word's most probable corrections, best first."""

    def _resolve_overlaps(self, indices: Iterable[int]) -> list[list[Correction]]:
        """Return the corrections of the words at `indices`, in text order. On an overlap, the lower ITR wins."""
        selected: list[list[Correction]] = []
        for index in sorted(indices, key=self.parts.__getitem__):
            guesses = self.guesses[index]
            if guesses and not any(guesses[0].span.overlaps(others[0].span) for others in selected):
                selected.append([guess for guess in guesses if guess.span == guesses[0].span])
        return sorted(selected, key=lambda guesses: guesses[0].start)

    def select_corrections(self, threshold: float) -> list[list[Correction]]:
        """Return, for each word with an ITR below `threshold`, its corrections that share the best one's span."""
        return self._resolve_overlaps(np.flatnonzero(self.parts < threshold).tolist())

    @property
    def read_as(self) -> str:
        """The text with each word replaced by its most probable outcome."""
        best_probabilities = [guesses[0].probability if guesses else 0 for guesses in self.guesses]
        changed = np.flatnonzero(np.exp(self.log_inverse) < best_probabilities).tolist()
        return apply_edits(self.text, [(best.span, best.text) for best, *_ in self._resolve_overlaps(changed)])

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Diagnosis:
        """Read the result of `to_dict`, also after JSON serialization."""
        guesses = [[Correction(*guess) for guess in word_guesses] for word_guesses in data["guesses"]]
        return super().from_dict(data | {"spans": list(map(tuple, data["spans"])), "guesses": guesses})
