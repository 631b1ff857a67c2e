"""Training examples for the title check: titles and sentences with inserted errors, and with substituted names."""

import random
from collections.abc import Sequence
from itertools import chain

import wordfreq

from bnf.injection.words import Example, WordTrainingSet
from bnf.injection.words.spelling import SpellingModel
from bnf.runtime.training import TrainingConfig, sample_evenly
from bnf.text import lexicon
from bnf.text.corruptions import Corruption
from bnf.text.noise import find_web_misspellings, index_words
from bnf.text.typos import Pair, is_training_error
from bnf.text.words import Span
from bnf.title.training.corpus import Split, TrainingData

FIRST_STAGE_COUNTS, SECOND_STAGE_COUNTS = (13_000, 10_000), (2_500, 1_000)
"""The numbers of titles and of sentences with random errors."""
NAME_EXAMPLES, MISSPELLING_EXAMPLES, REAL_WORD_EXAMPLES = 2_200, 1_200, 1_400
"""Hard examples, which both stages get in addition."""
FIRST_STAGE_ERRORS, SECOND_STAGE_ERRORS, EXTRA_ERRORS = (0, 1, 1, 1, 2, 2), (0, 0, 0, 1, 1, 1, 1, 2), (0, 0, 1)
"""The number of errors in a text is drawn uniformly from one of these. The last is for names and misspellings."""
SECOND_STAGE_DIVISOR, HELD_OUT_TITLES = 3, 200
TITLE_CASE_PROBABILITY, LOWER_CASE_PROBABILITY, NO_PERIOD_PROBABILITY = 0.25, 0.1, 0.5
MAX_REAL_WORD_SENTENCE_WORDS = 18
MIN_COMMON_MISSPELLING_ZIPF = 1.8
LOANWORD_RANK_LIMIT, MIN_LOANWORD_ZIPF, LOANWORD_PROBABILITY = 3000, 2.0, 0.15


def _has_more_frequent_neighbour(word: str) -> bool:
    """Return whether `word` is one edit from, or a homophone of, a more frequent dictionary word."""
    edits = {edit.removesuffix(" ") for edit in lexicon.generate_inner_edits(word + " ")}  # Edits the ending too.
    neighbours = [*edits & lexicon.load_dictionary(), *lexicon.get_homophones(word)]
    return max(map(lexicon.get_zipf, neighbours), default=0) > lexicon.get_zipf(word)


def _find_loanwords() -> list[str]:
    """Return the frequent words of other languages that English text also uses."""
    words = chain.from_iterable(wordfreq.top_n_list(one, LOANWORD_RANK_LIMIT) for one in lexicon.REFERENCE_LANGUAGES)
    attested = [word for word in words if word.isascii() and lexicon.get_zipf(word) >= MIN_LOANWORD_ZIPF]
    return [word for word in attested if len(word) > 2 and word.isalpha() and not lexicon.is_word(word)]


class ExampleSampler:
    """Draws examples from one pool of titles, and from the sentences of `split`."""

    def __init__(self, data: TrainingData, titles: list[str], split: Split, rng: random.Random) -> None:
        self.data, self.titles, self.split, self.rng = data, titles, split, rng
        self.sentences = data.select_sentences(split) or titles

    def _restyle(self, sentence: str) -> str:
        """Vary the final period and the letter case, as titles and storylines do."""
        text = sentence.removesuffix(".") if self.rng.random() < NO_PERIOD_PROBABILITY else sentence
        style = self.rng.random()
        if style < TITLE_CASE_PROBABILITY:
            return " ".join(word[:1].upper() + word[1:] for word in text.replace('"', "").split())
        return text.lower() if style < TITLE_CASE_PROBABILITY + LOWER_CASE_PROBABILITY else text

    def _add_errors(self, typed: str, intended: str, error_counts: Sequence[int]) -> Example:
        return Example(self.data.error_generator.add_errors(typed, self.rng.choice(error_counts), self.rng), intended)

    def sample_random_errors(self, counts: Sequence[int], error_counts: Sequence[int]) -> list[Example]:
        """Return titles and sentences with errors from the error generator's mixture."""
        title_count, sentence_count = counts
        sentences = self.data.filter_proofread(sample_evenly(self.sentences, sentence_count, self.rng))
        texts = sample_evenly(self.titles, title_count, self.rng) + list(map(self._restyle, sentences))
        return [self._add_errors(text, text, error_counts) for text in texts]

    def sample_names(self, count: int, names: Sequence[str], loanwords: Sequence[str]) -> list[Example]:
        """Return hard negatives: texts in which a name is replaced by a name or loanword that resembles a typo."""
        slots: list[list[tuple[str, Span]]] = []
        for texts in (self.titles, self.sentences):
            occurrences = index_words(texts)
            found = [one for name in filter(lexicon.is_international, names) for one in occurrences[name]]
            capitalized = [(text, span) for text, span in found if span.extract(text).istitle()]
            slots += [capitalized] if capitalized else []
        replacements = [[word for word in pool if _has_more_frequent_neighbour(word)] for pool in (names, loanwords)]
        examples = []
        for _ in range(count if slots and all(replacements) else 0):
            text, span = self.rng.choice(self.rng.choice(slots))
            name = self.rng.choice(replacements[self.rng.random() < LOANWORD_PROBABILITY])
            text = Corruption.from_span(text, span, name).corrupted
            examples.append(self._add_errors(text, text, EXTRA_ERRORS))
        return [example for example in examples if self.data.error_generator.is_proofread(example.intended)]

    def _insert_pairs(self, texts: list[str], weights: dict[Pair, float], count: int) -> list[Corruption]:
        """Draw (wrong, right) pairs by `weights`, and put each into a proofread text that has the right word."""
        occurrences = index_words(texts)
        pairs = [pair for pair in weights if occurrences[pair[1]]]
        errors = []
        for wrong, right in self.rng.choices(pairs, [weights[pair] for pair in pairs], k=count) if pairs else []:
            errors.append(Corruption.from_span(*self.rng.choice(occurrences[right]), wrong))
        return [error for error in errors if self.data.error_generator.is_proofread(error.original)]

    def sample_common_misspellings(self, count: int) -> list[Example]:
        """Return hard positives: misspellings so frequent that the language model has learnt them."""
        texts, human = self.titles + self.sentences, self.data.error_generator.misspellings
        weights = {}
        for right in filter(lexicon.is_word, index_words(texts)):
            for wrong in human.get(right) or find_web_misspellings(right):
                zipf = lexicon.get_zipf(wrong)
                is_common = zipf >= MIN_COMMON_MISSPELLING_ZIPF and not lexicon.is_international(wrong)
                if is_common and is_training_error(wrong, right):
                    weights[wrong, right] = 10 ** (zipf / 2) / lexicon.compute_edit_distance(wrong, right) ** 3
        errors = self._insert_pairs(texts, weights, count)
        return [self._add_errors(error.corrupted, error.original, EXTRA_ERRORS) for error in errors]

    def sample_real_word_errors(self, count: int) -> list[Example]:
        """Return sentences in which a word is replaced by another that people have written for it."""
        pairs = self.data.error_generator.real_word_errors
        weights = {pair: min(map(lexicon.get_zipf, pair)) ** 2 for pair in pairs}
        errors = self._insert_pairs(
            self.data.select_sentences(self.split, MAX_REAL_WORD_SENTENCE_WORDS), weights, count
        )
        return [Example(error.corrupted, error.original) for error in errors]

    def sample_hard_examples(self, config: TrainingConfig) -> list[Example]:
        """Return examples of the three kinds that random errors seldom produce."""
        names = self.data.find_proper_nouns(["train", "verdict"])
        names = [name for name in names if name not in self.data.error_generator.known_misspellings]
        return [
            *self.sample_names(config.scale_count(NAME_EXAMPLES), names, _find_loanwords()),
            *self.sample_common_misspellings(config.scale_count(MISSPELLING_EXAMPLES)),
            *self.sample_real_word_errors(config.scale_count(REAL_WORD_EXAMPLES)),
        ]


def create_training_set(
    data: TrainingData, config: TrainingConfig, spelling: SpellingModel, feedback: Sequence[Example], *, fine_tune: bool
) -> WordTrainingSet:
    """Return the examples of both stages, whose texts are disjoint given enough data.

    In fine-tuning, the first stage trains only if there is `feedback`, with fewer synthetic examples as rehearsal.
    """
    rng, scale = random.Random(config.seed), config.scale_count
    titles = list(chain(*data.select_proofread_titles("train"), *data.select_proofread_titles("verdict")))
    rng.shuffle(titles)
    boundary = len(titles) // SECOND_STAGE_DIVISOR + 1
    first_sampler = ExampleSampler(data, titles[boundary:] or titles, "train", rng)
    second_sampler = ExampleSampler(data, titles[:boundary], "verdict", rng)
    first = list(feedback)
    if not fine_tune:
        first += first_sampler.sample_random_errors(list(map(scale, FIRST_STAGE_COUNTS)), FIRST_STAGE_ERRORS)
        first += first_sampler.sample_hard_examples(config)
    elif feedback:
        first += first_sampler.sample_random_errors(list(map(scale, SECOND_STAGE_COUNTS)), FIRST_STAGE_ERRORS)
    second = second_sampler.sample_random_errors(list(map(scale, SECOND_STAGE_COUNTS)), SECOND_STAGE_ERRORS)
    return WordTrainingSet(
        first, [*second, *second_sampler.sample_hard_examples(config), *feedback], spelling, fine_tune
    )


def sample_held_out_errors(data: TrainingData, config: TrainingConfig) -> list[Example]:
    """Return held-out titles with one error each."""
    rng, titles = random.Random(config.seed), list(chain(*data.select_proofread_titles("held-out")))
    sample = rng.sample(titles, min(len(titles), HELD_OUT_TITLES))
    examples = [Example(data.error_generator.add_errors(title, 1, rng), title) for title in sample]
    return [example for example in examples if example.typed != example.intended] or examples
