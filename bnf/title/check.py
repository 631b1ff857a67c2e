"""The title check. It flags each word whose ITR at the story model's hidden level is below the calibrated threshold.

The hidden level is the words modality injected into the story model, which supplies the hidden states and the prior.
The only other evidence is a language check, so that a title in another language gets no English corrections.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import batched
from pathlib import Path
from typing import get_args

import numpy as np
from torch import Tensor

from bnf import limits
from bnf.core import REDUCTIONS, Diagnosis, Reduction
from bnf.errors import InputError, ModelError
from bnf.injection import Injected
from bnf.injection.words import Correction, KeptWords, WordDiagnosis, Words
from bnf.injection.words.features import TextAnalysis
from bnf.injection.words.inverse import TEXT_BATCH_SIZE, WordLevel
from bnf.injection.words.text_model import PromptAffixes, TextModel
from bnf.runtime.concurrency import cache_with_lock, get_last
from bnf.runtime.loading.hub import load_model
from bnf.runtime.loading.weights import Weights, compute_fingerprint, find_weights_file
from bnf.text.language import is_english
from bnf.text.words import find_word_spans, normalize_word
from bnf.title.document import check_document
from bnf.title.model import StoryModel, get_writer_path, load_story_model
from bnf.title.paper_levels import diagnose_paper_level
from bnf.title.results import Level, StoryItr, TextCheck, TitleCheck, Token, Word, build_tokens
from bnf.title.story_itr import measure_story

HIDDEN = "hidden"
DEPTH_FRACTIONS = (0.25, 0.5)
"""The layers whose hidden states are read. By the first, a word's tokens have been merged into one representation."""
CHECK_FILE = "title_check"
FORMAT_VERSION = 1
VERDICT_EVIDENCE = ("itr", "is_english")
"""Stored with the weights, which also name every input of the inverse."""
MIN_SUGGESTION_RATIO = 0.02
"""The minimum probability of a suggestion, relative to the best one."""
CONFIDENCE_THRESHOLD = 0.95
"""The minimum probability of a confident fix. In cross-validation, 99% of such fixes were correct."""


def inject_writer(model: StoryModel) -> Injected[list[str], list[TextAnalysis], WordLevel, WordDiagnosis]:
    """Return an untrained `Injected` that reads each text as a title for `model`."""
    affixes = PromptAffixes(model.prompts.encode_title_prefix(), [model.prompts.newline], lead=" ")
    layers = sorted({int(fraction * model.engine.layer_count) for fraction in DEPTH_FRACTIONS})
    text_model = TextModel(model.engine, model.vocabulary.encode, affixes, layers, causal=True)

    def load_embeddings() -> Tensor:
        from transformers import AutoModelForCausalLM

        return load_model(AutoModelForCausalLM, model.base).get_input_embeddings().weight

    return Injected(model, [HIDDEN], Words({HIDDEN: text_model}, load_embeddings))


def build_hidden_tokens(analysis: TextAnalysis, diagnosis: WordDiagnosis) -> list[Token]:
    """Factor each word's log-probability under the inverse over its tokens, by the chain rule.

    The probability of a word's prefix is that of the word plus that of each correction with the same prefix.
    """
    title, tokens = analysis.text.normalized, analysis.tokens
    log_inverse = np.zeros(len(tokens.ids))
    for span, word_score, corrections in zip(title.words, diagnosis.log_inverse, diagnosis.guesses, strict=True):
        *prefix_indices, last_index = tokens.find_token_range(span)
        previous_score = 0.0
        for index in prefix_indices:
            prefix = normalize_word(title.text[span.start : tokens.spans[index].end])
            mass = sum(other.probability for other in corrections if normalize_word(other.text).startswith(prefix))
            prefix_score = min(np.logaddexp(word_score, math.log(mass)), 0) if mass else word_score
            log_inverse[index] += prefix_score - previous_score
            previous_score = prefix_score
        log_inverse[last_index] += word_score - previous_score
    log_prior = analysis.token_log_prior * np.array([span.length > 0 for span in tokens.spans])
    return build_tokens(title.text, tokens.spans, log_prior, log_inverse, "rate")


class TitleChecker:
    """Checks titles and sentences. It is thread-safe. Each `words` argument lists the words to keep as typed."""

    def __init__(self, model: StoryModel, check: Path, paper_writer: Path) -> None:
        """`check` is the weights file that was trained on `model`. `paper_writer` is loaded on first use."""
        weights = Weights.load(check)
        if weights.settings["writer_version"] != model.version:
            raise ModelError("The title check belongs to another writer. Let `bnf train story` finish.")
        self._model, self._paper_writer = model, paper_writer
        self.version = compute_fingerprint(check)
        self.injected = inject_writer(model).load_weights(weights.get_part("injected"))
        self.word_threshold = self.injected.thresholds[HIDDEN]
        self.confidence_threshold = CONFIDENCE_THRESHOLD
        self._thresholds: dict[str, float] = weights.settings["other_reductions"] | {"inf": self.word_threshold}

    def _build_words(self, hidden: WordDiagnosis, reported: Diagnosis, flagged: list[list[Correction]]) -> list[Word]:
        """Return each word with its ITR at the `reported` level. Words that one correction replaces are merged."""
        text, words = hidden.text, []
        for span, itr, score in zip(find_word_spans(text), reported.parts.tolist(), hidden.log_inverse, strict=False):
            typed = span.extract(text)
            words.append(Word(typed, span.start, span.end, itr, read_as=typed, probability=math.exp(score)))
        for corrections in flagged:
            best = corrections[0]
            merged = Word(
                text=best.span.extract(text),
                start=best.start,
                end=best.end,
                itr=min(word.itr for word in words if word.span.overlaps(best.span)),
                flagged=True,
                suggestions=[
                    fix.text for fix in corrections if fix.probability >= MIN_SUGGESTION_RATIO * best.probability
                ],
                read_as=best.text,
                probability=best.probability,
                confident=bool(best.probability >= self.confidence_threshold),
            )
            words = [word for word in words if not word.span.overlaps(best.span)] + [merged]
        return sorted(words, key=lambda word: word.start)

    def check_batch(
        self, texts: Sequence[str], words: Iterable[str] = (), level: Level = "hidden", reduction: Reduction = "inf"
    ) -> list[TitleCheck]:
        """Check `texts` in one batch. The caller validates their lengths."""
        if not texts:
            return []
        kept, spelling = KeptWords(words), self.injected.levels[HIDDEN].spelling
        analyses = self.injected.forth(texts)[HIDDEN]
        diagnoses = [kept.apply(one, spelling) for one in self.injected.back(texts, HIDDEN, analyses).diagnoses]
        if level == HIDDEN:
            reduced = [replace(one, reduction=reduction, threshold=self._thresholds[reduction]) for one in diagnoses]
            reports: Iterable[tuple[Diagnosis, list]] = zip(
                reduced, map(build_hidden_tokens, analyses, diagnoses), strict=True
            )
        else:
            reports = diagnose_paper_level(self._paper_writer, texts, level, reduction)
        checks, threshold = [], self.word_threshold if level == HIDDEN else None
        for hidden, (reported, tokens) in zip(diagnoses, reports, strict=True):
            understood = is_english(hidden.text, kept)
            flagged = hidden.select_corrections(self.word_threshold) if understood else []
            checked_words = self._build_words(hidden, reported, flagged)
            checks.append(TitleCheck(hidden.text, checked_words, understood, tokens, reported, threshold))
        return checks

    def check_many(
        self, titles: Iterable[str], level: Level = "hidden", reduction: Reduction = "inf", words: Iterable[str] = ()
    ) -> Iterator[TitleCheck | InputError]:
        """Yield each title's result in order, or the error of an invalid title."""
        if level not in get_args(Level) or reduction not in REDUCTIONS:
            raise InputError(f"Levels are {', '.join(get_args(Level))}; reductions are {', '.join(REDUCTIONS)}.")
        words = limits.validate_words(words)
        for batch in batched([titles] if isinstance(titles, str) else titles, TEXT_BATCH_SIZE):
            errors, valid_titles = {}, []
            for index, title in enumerate(batch):
                try:
                    valid_titles.append(self._model.validate_title(title))
                except InputError as error:
                    errors[index] = error
            checks = iter(self.check_batch(valid_titles, words, level, reduction))
            yield from (errors.get(index) or next(checks) for index in range(len(batch)))

    def check(
        self, title: str, level: Level = "hidden", reduction: Reduction = "inf", words: Iterable[str] = ()
    ) -> TitleCheck:
        """Check one title, or raise `InputError`."""
        [result] = self.check_many([title], level, reduction, words)
        if isinstance(result, InputError):
            raise result
        return result

    def check_sentence(self, text: str, words: Iterable[str] = ()) -> TitleCheck:
        """Check a sentence or a storyline item, which may be longer than a title."""
        return self.check_batch([limits.validate_text(text, "sentence", limits.MAX_SENTENCE_LENGTH)], words)[0]

    def measure_story(self, check: TitleCheck, story: str) -> StoryItr:
        """Return the round trip from `story` back to the typed and the autocorrected title of `check`."""
        return measure_story(self._model, story, check.text, check.autocorrected)


@cache_with_lock
def _load_checker(check: Path, paper_writer: Path) -> TitleChecker:
    settings = Weights.load(check).settings
    if settings["version"] > FORMAT_VERSION:
        raise ModelError(f"{check} was written by a newer Back-N-Forth. Upgrade to use it.")
    return TitleChecker(load_story_model(find_weights_file(settings["writer_file"], check.parent)), check, paper_writer)


def load_checker(weights: str | Path | None = None) -> TitleChecker:
    """Load the check in the directory `weights` once. If that has none, load the shipped check and writer."""
    return _load_checker(find_weights_file(CHECK_FILE, weights), get_writer_path(weights, "paper"))


def check_title(
    text: str,
    *,
    level: Level = "hidden",
    reduction: Reduction = "inf",
    words: Iterable[str] = (),
    weights: str | Path | None = None,
) -> TitleCheck:
    """Return the verdict on a title, each word's ITR, and suggestions for the flagged words.

    Args:
        text: The title.
        level: The level whose ITR is reported. The verdict always uses `hidden`.
        reduction: How the words' ITR is reduced to the title's.
        words: Words to keep as typed. They are also suggested for their misspellings.
        weights: A directory written by `bnf train story`.

    Raises:
        InputError: The title is empty or too long, or an option is unknown.
        ModelError: The weights or their base model cannot be loaded.
    """
    return load_checker(weights).check(text, level, reduction, words)


def check_titles(
    titles: Iterable[str],
    *,
    level: Level = "hidden",
    reduction: Reduction = "inf",
    words: Iterable[str] = (),
    weights: str | Path | None = None,
) -> list[TitleCheck | InputError]:
    """Run `check_title` on `titles` in batches. An invalid title gets an `InputError` as its result."""
    return list(load_checker(weights).check_many(titles, level, reduction, words))


def check_text(
    text: str, *, markdown: bool | None = None, words: Iterable[str] = (), weights: str | Path | None = None
) -> TextCheck:
    """Check the prose of a plain or Markdown `text`, sentence by sentence.

    `markdown` says whether indented lines are code, and None infers it. `words` and `weights` are as in `check_title`.
    """
    return get_last(check_document(load_checker(weights).check_batch, text, words, markdown))[0]
