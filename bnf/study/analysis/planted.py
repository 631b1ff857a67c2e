"""Planted errors: what participants did about them, and which of them a check catches."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

from bnf.study.design import Prompt, Trial
from bnf.study.records import Event
from bnf.text import lexicon
from bnf.text.words import split_normalized_words

KEPT = "not fixed"
BY_SUGGESTION = "fixed by a suggestion"
AFTER_QUESTION = "typed after a question"
THEMSELVES = "fixed it themselves"
OTHER_TITLE = "changed otherwise"
ERROR_OUTCOMES = (THEMSELVES, BY_SUGGESTION, AFTER_QUESTION, OTHER_TITLE, KEPT)

Check = Callable[[str], Iterable[Any]]
"""Returns a title's flagged words, each with its `text` and `suggestions`."""


class _PlantedError:
    """The difference between a planted and an intended title, as multisets because a word may be repeated.

    A version 1 study has no intended title.
    """

    def __init__(self, prompt: Prompt | Trial) -> None:
        self.planted, self.intended = split_normalized_words(prompt.title), split_normalized_words(prompt.intended)
        self.wrong_words = set(Counter(self.planted) - Counter(self.intended))
        self.right_words = set(Counter(self.intended) - Counter(self.planted))

    def is_in(self, title: str) -> bool:
        """Return whether `title` still contains the error."""
        words = split_normalized_words(title)
        if not self.wrong_words:  # A word is missing, or two are transposed.
            return words == self.planted
        return all(words.count(word) >= self.planted.count(word) for word in self.wrong_words)

    def is_corrected_in(self, title: str) -> bool:
        """Return whether `title` contains the words that the error replaced."""
        words = split_normalized_words(title)
        return all(words.count(word) >= self.intended.count(word) for word in self.right_words)


def filter_title_events(events: Sequence[Event], name: str) -> list[Event]:
    """Return the events called `name` that refer to the title field."""
    return [event for event in events if event.name == name and event.details.get("field", "title") == "title"]


def classify_error_outcome(trial: Trial, final_title: str, events: Sequence[Event]) -> str:
    """Return one of `ERROR_OUTCOMES` for `final_title` and the trial's `events`, or "" if no error was planted.

    A version 1 study does not know the intended title, so there any change of the title's words counts as a fix.
    """
    if not trial.planted:
        return ""
    error = _PlantedError(trial)
    if error.is_in(final_title):
        return KEPT
    if not error.is_corrected_in(final_title):
        return OTHER_TITLE
    for accepted in filter_title_events(events, "suggestion_accepted"):
        if error.right_words <= set(split_normalized_words(str(accepted.details.get("fix", "")))):
            return BY_SUGGESTION
    for shown in filter_title_events(events, "check_shown"):
        if error.is_in(str(shown.details.get("text", trial.title))):
            return AFTER_QUESTION
    return THEMSELVES


def is_real_word_error(prompt: Prompt) -> bool:
    """Return whether the planted word is in the dictionary."""
    return all(map(lexicon.is_word, _PlantedError(prompt).wrong_words))


@dataclass(frozen=True)
class Detection:
    """The result of a check on one prompt's title."""

    is_flagged: bool
    """Whether the planted word is flagged, or any word if none is planted."""
    suggests_intended: bool


def detect_error(prompt: Prompt, check: Check) -> Detection:
    """Run `check` on the prompt's title. Without an intended title, any flagged word counts as a detection."""
    flagged_words = list(check(prompt.title))
    if not prompt.planted or not prompt.intended:
        return Detection(is_flagged=bool(flagged_words), suggests_intended=False)
    error = _PlantedError(prompt)
    # One flagged span covers both halves of a wrongly split word.
    matching_words = [
        word for word in flagged_words if error.wrong_words.intersection(split_normalized_words(word.text))
    ]
    suggested = set[str]()
    for word in matching_words:
        suggested.update(split_normalized_words(" ".join(word.suggestions)))
    return Detection(
        is_flagged=bool(matching_words), suggests_intended=bool(matching_words) and error.right_words <= suggested
    )


def count_detections(prompts: Sequence[Prompt], check: Check) -> dict[str, int]:
    """Count the planted errors that `check` detects in `prompts`, and its false alarms on the clean titles."""
    planted_prompts = [prompt for prompt in prompts if prompt.planted]
    planted = [detect_error(prompt, check) for prompt in planted_prompts]
    real_words = list(compress(planted, map(is_real_word_error, planted_prompts)))
    clean = [detect_error(prompt, check) for prompt in prompts if prompt.title and not prompt.planted]
    return {
        "errors": len(planted),
        "caught": sum(detection.is_flagged for detection in planted),
        "intended_word_suggested": sum(detection.suggests_intended for detection in planted),
        "real_word_errors": len(real_words),
        "real_word_errors_caught": sum(detection.is_flagged for detection in real_words),
        "clean_titles": len(clean),
        "false_alarms": sum(detection.is_flagged for detection in clean),
    }
