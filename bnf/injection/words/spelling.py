"""The error model of a noisy-channel spelling corrector (Kernighan et al. 1990): P(typed | intended), without context.

Its inputs are hashed string features. It needs no language model, so it trains on far more errors than the rest of
the inverse, and serves every injected model. Changing a feature string invalidates the trained weights.
"""

import random
import zlib
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, batched, chain
from typing import NamedTuple

import torch
import wordfreq
from rapidfuzz.distance import Levenshtein, Postfix, Prefix
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from tqdm import tqdm

from bnf.runtime.loading.weights import Weights, find_weights_file
from bnf.runtime.training import TrainingResult, fit, sample_evenly
from bnf.text import lexicon
from bnf.text.neighbours import estimate_phrase_zipf, find_neighbours
from bnf.text.noise import ErrorGenerator
from bnf.text.typos import Pair, join_words
from bnf.text.words import split_words

BUCKET_COUNT, EMBEDDING_SIZE = 2**16, 16
SHORTLIST_SIZE = 14
MAX_CACHED_SHORTLISTS = 50_000
MAX_EDIT_LENGTH = 2
"""A difference of up to this many letters is one edit, such as "ie" for "ei"."""
MAX_COUNTED_EDITS = 4

SYNTHETIC_EXAMPLES = 40_000
TYPO_FRACTION, NAME_FRACTION, CORRECT_FRACTION = 0.5, 0.3, 0.2
JOIN_PROBABILITY, JOIN_RANK_LIMIT = 0.05, 100
"""Some typos join one of the most frequent words to the next, as in "alot"."""
WORD_RANK_LIMIT, NAME_RANK_LIMIT = 30_000, 200_000
"""Names are the non-words among the `NAME_RANK_LIMIT` most frequent strings."""
BATCH_SIZE, EPOCHS, LEARNING_RATE, L2_PENALTY = 256, 4, 2e-2, 2e-5


@lru_cache(maxsize=100_000)
def _hash_feature(feature: str) -> int:
    return zlib.crc32(feature.encode()) % BUCKET_COUNT


def _classify_letter(letter: str, before: str, after: str) -> str:
    """Return `=` for a copy of an adjacent letter, `V` for a vowel, `C` for a consonant, or else `letter`."""
    if letter in "^$' ":
        return letter
    if letter in (before, after):
        return "="
    return "V" if letter in lexicon.VOWELS else "C"


@lru_cache(maxsize=200_000)
def _hash_edit(before: str, intended: str, typed: str, after: str) -> tuple[int, ...]:
    """Return the features of one edit between `before` and `after`, where `^` and `$` are the word boundaries."""
    intended_shape = "".join(_classify_letter(letter, before, after) for letter in intended)
    typed_shape = "".join(_classify_letter(letter, before, after) for letter in typed)
    general = f"{'^' if before == '^' else ''}[{intended_shape}>{typed_shape}]{'$' if after == '$' else ''}"
    exact = f"[{intended}>{typed}]"
    return tuple(map(_hash_feature, (general, exact, before + exact, exact + after, before + exact + after)))


def _find_edits(typed: str, intended: str) -> list[tuple[int, int, str]]:
    """Return each edit as (start, end, replacement), with offsets in `intended`."""
    prefix = Prefix.similarity(typed, intended)
    suffix = Postfix.similarity(typed[prefix:], intended[prefix:])
    if max(len(typed), len(intended)) - prefix - suffix <= MAX_EDIT_LENGTH:
        return [(prefix, len(intended) - suffix, typed[prefix : len(typed) - suffix])]
    edits = [opcode for opcode in Levenshtein.opcodes(intended, typed) if opcode.tag != "equal"]
    return [(edit.src_start, edit.src_end, typed[edit.dest_start : edit.dest_end]) for edit in edits]


def hash_pair(typed: str, intended: str) -> list[int]:
    """Return the features of the orthographic and phonetic difference between `typed` and `intended`."""
    edit_count = min(lexicon.compute_edit_distance(typed, intended), MAX_COUNTED_EDITS)
    key_edit_count = lexicon.compute_edit_distance(*map(lexicon.compute_phonetic_key, (typed, intended)))
    features = [
        f"{edit_count} edits in {len(intended)} letters",
        f"{edit_count} edits, {min(key_edit_count, MAX_COUNTED_EDITS)} of sound",
    ]
    if lexicon.collapse_repeats(typed) == lexicon.collapse_repeats(intended):
        features.append("only repeats differ")
    if sorted(typed) == sorted(intended):
        features.append(f"same letters, {edit_count} edits")
    if (phoneme_edit_count := lexicon.compute_phoneme_distance(typed, intended)) is not None:
        features.append(f"{min(phoneme_edit_count, MAX_COUNTED_EDITS)} phonemes differ")
    buckets, padded = list(map(_hash_feature, features)), f"^{intended}$"
    for start, end, replacement in _find_edits(typed, intended):
        buckets += _hash_edit(padded[start], intended[start:end], replacement, padded[end + 1])
    return buckets


def hash_word(typed: str) -> list[int]:
    """Return the frequency of a dictionary word, or the length and trigrams of a non-word, as features."""
    if lexicon.is_word(typed):
        return [_hash_feature(f"a word of frequency {round(lexicon.get_zipf(typed))}")]
    return list(map(_hash_feature, [f"no word, {len(typed)} letters", *lexicon.split_trigrams(typed)]))


class Option(NamedTuple):
    """A possible intended word, with its context-free evidence. The defaults are for a merge of two words."""

    text: str
    zipf: float
    typing_fit: float = 0.0
    """log P(typed | `text`), up to a constant."""
    edit_count: int = 1
    phoneme_edit_count: int | None = None
    has_same_phonetic_key: bool = False


class Shortlist(NamedTuple):
    """The best options for one typed word, best first. A difference of two scores is a log-odds."""

    options: list[Option]
    typed_score: float
    best_score: float


class _FeatureScorer(nn.Module):
    """Maps bags of hashed features to one score each."""

    def __init__(self) -> None:
        super().__init__()
        self.vectors = nn.EmbeddingBag(BUCKET_COUNT, EMBEDDING_SIZE, mode="sum", dtype=torch.half)
        nn.init.zeros_(self.vectors.weight)  # Features unseen in training then have no effect.
        self.linear = nn.Linear(EMBEDDING_SIZE, 1)
        hidden_size = 2 * EMBEDDING_SIZE
        self.layers = nn.Sequential(nn.Linear(EMBEDDING_SIZE, hidden_size), nn.SiLU(), nn.Linear(hidden_size, 1))

    def forward(self, bags: Sequence[list[int]]) -> Tensor:
        buckets = torch.tensor(list(chain.from_iterable(bags)), dtype=torch.long)
        summed = self.vectors(buckets, torch.tensor([0, *accumulate(map(len, bags[:-1]))])).float()
        return (self.linear(summed) + self.layers(summed)).squeeze(-1)


class SpellingModel(nn.Module):
    """Scores each neighbour of a typed word as the intended word. `looks_meant` scores the typed word itself."""

    def __init__(self) -> None:
        super().__init__()
        self.typing_fit, self.looks_meant = _FeatureScorer(), _FeatureScorer()
        self.zipf_weight = nn.Parameter(torch.ones(()))
        self._shortlists: dict[str, Shortlist] = {}

    def add_prior(self, typing_fit: Tensor, zipf: Tensor) -> Tensor:
        """Apply Bayes' rule, with word frequency as the prior."""
        return typing_fit + self.zipf_weight * zipf

    @torch.no_grad()
    def score_pair(self, typed: str, intended: str, zipf: float) -> float:
        """Return the score of `intended` for `typed`, if its frequency is `zipf`."""
        return self.add_prior(self.typing_fit([hash_pair(typed, intended)]), torch.tensor(zipf)).item()

    @torch.no_grad()
    def _rank_neighbours(self, typed: str, neighbours: list[str]) -> Shortlist:
        fits = self.typing_fit([hash_pair(typed, word) for word in neighbours])
        zipfs = list(map(estimate_phrase_zipf, neighbours))
        scores, order = self.add_prior(fits, torch.tensor(zipfs)).sort(descending=True, stable=True)
        options = []
        for index in order[:SHORTLIST_SIZE].tolist():
            word = neighbours[index]
            distances = lexicon.compute_edit_distance(typed, word), lexicon.compute_phoneme_distance(typed, word)
            has_same_key = lexicon.compute_phonetic_key(typed) == lexicon.compute_phonetic_key(word)
            options.append(Option(word, zipfs[index], fits[index].item(), *distances, has_same_key))
        return Shortlist(options, self.looks_meant([hash_word(typed)]).item(), scores[0].item())

    def get_shortlists(self, words: Iterable[str]) -> dict[str, Shortlist]:
        """Return the cached shortlist of each lower-case word. Thread-safe."""
        if len(self._shortlists) > MAX_CACHED_SHORTLISTS:
            self._shortlists = {}
        cache, requested = self._shortlists, set(words)
        uncached = [word for word in requested if word not in cache]
        for word, neighbours in zip(uncached, find_neighbours(uncached), strict=True):
            cache[word] = self._rank_neighbours(word, neighbours)
        return {word: cache[word] for word in requested}


def load_spelling_model() -> SpellingModel:
    """Load the shipped spelling model."""
    model = SpellingModel()
    model.load_state_dict(Weights.load(find_weights_file("spelling")).tensors)
    return model


class _HashedExample(NamedTuple):
    typed: list[int]
    options: list[list[int]]
    zipfs: Tensor
    label: int
    """0 for the typed word, and otherwise 1 plus an index of `options`."""


def _sample_synthetic_pairs(generator: ErrorGenerator, count: int, rng: random.Random) -> list[Pair]:
    """Return (typed, intended) pairs, which are equal for names and correct words."""
    dictionary = lexicon.load_dictionary()
    attested = [word for word in wordfreq.top_n_list("en", NAME_RANK_LIMIT) if word.isascii() and word.isalpha()]
    words = [word for word in wordfreq.top_n_list("en", WORD_RANK_LIMIT) if word in dictionary]
    weights = [10 ** (lexicon.get_zipf(word) / 2) for word in words]
    non_words = sample_evenly([word for word in attested if word not in dictionary], round(NAME_FRACTION * count), rng)
    names = [word for word in non_words if word not in generator.known_misspellings]
    pairs = [(word, word) for word in names + rng.choices(words, weights, k=round(CORRECT_FRACTION * count))]
    for word in rng.choices(words, weights, k=round(TYPO_FRACTION * count)):
        if rng.random() < 1 - JOIN_PROBABILITY:
            error = generator.sample_error(word, rng)
        else:
            error = join_words(f"{rng.choice(words[:JOIN_RANK_LIMIT])} {word}", rng)
        if error and len(split_words(error.corrupted)) == 1:
            pairs.append((error.corrupted.lower(), error.original))
    return pairs


def _hash_example(typed: str, intended: str, options: list[str]) -> _HashedExample:
    zipfs = torch.tensor(list(map(estimate_phrase_zipf, options)))
    hashed_options = [hash_pair(typed, option) for option in options]
    return _HashedExample(hash_word(typed), hashed_options, zipfs, [typed, *options].index(intended))


@torch.autocast("cpu", enabled=False)
def _compute_loss(model: SpellingModel, batch: tuple[_HashedExample, ...]) -> Tensor:
    typed, options, zipfs, labels = zip(*batch, strict=True)
    scores = model.add_prior(model.typing_fit(list(chain(*options))), torch.cat(zipfs))
    padded = pad_sequence(list(scores.split(list(map(len, options)))), batch_first=True, padding_value=-torch.inf)
    logits = torch.cat([model.looks_meant(typed)[:, None], padded], 1)  # (batch, 1 + options)
    squared_norm = model.typing_fit.vectors.weight.square().sum() + model.looks_meant.vectors.weight.square().sum()
    return cross_entropy(logits, torch.tensor(labels)) + L2_PENALTY * squared_norm


def train_spelling(generator: ErrorGenerator, scale: float, seed: int) -> tuple[SpellingModel, TrainingResult, int]:
    """Train a model to select the intended word among a typed word and its neighbours.

    Return the model, its training result, and the number of examples, which `scale` multiplies.
    """
    rng = random.Random(seed)
    human = [(wrong, right) for right, wrongs in generator.misspellings.items() for wrong in wrongs]
    pairs = rng.sample(human, round(min(scale, 1) * len(human)))
    pairs += _sample_synthetic_pairs(generator, max(BATCH_SIZE, round(scale * SYNTHETIC_EXAMPLES)), rng)
    words = sorted({typed for typed, _ in pairs})
    neighbours = dict(zip(words, find_neighbours(words), strict=True))
    pairs = [(typed, intended) for typed, intended in pairs if intended in (typed, *neighbours[typed])]
    examples = [_hash_example(typed, intended, neighbours[typed]) for typed, intended in tqdm(pairs, desc="spelling")]
    batches = list(batched(rng.choices(examples, k=EPOCHS * len(examples)), BATCH_SIZE))
    torch.manual_seed(seed)
    model = SpellingModel().float()
    result = fit(
        model, batches, lambda batch: _compute_loss(model, batch), learning_rate=LEARNING_RATE, name="spelling"
    )
    half_precision = SpellingModel()
    half_precision.load_state_dict(model.state_dict())
    return half_precision, result, len(examples)
