"""The evaluation sets of the title check. Training uses none of their texts, and none of the held-out word pairs."""

import random
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from functools import cached_property
from itertools import chain
from pathlib import Path

import pandas as pd

from bnf.files.tables import read_table
from bnf.files.titles import read_titles
from bnf.text import lexicon
from bnf.text.corruptions import MIN_MISSPELT_LENGTH, Corruption, corrupt_titles, group_homophones, read_pairs
from bnf.text.noise import index_words
from bnf.text.typos import Pair, is_confusable, is_held_out
from bnf.text.words import Span, find_word_spans, normalize_word, split_normalized_words
from bnf.title.training.corpus import TrainingData, select_titles

MAX_SET_SIZE = 350
MAX_MISSPELLING_USES, MAX_COMMON_MISSPELLING_USES, MAX_HOMOPHONE_USES = 2, 5, 10
"""The number of texts into which one word pair may be inserted."""
MAX_NEAR_EDITS = 2
MIN_COMMON_ZIPF = 1.5
"""About once in 30 million words."""


def keep_alphanumerics(text: str) -> str:
    """Return `text` in lower case, without spaces and punctuation."""
    return "".join(filter(str.isalnum, normalize_word(text)))


def _is_different_word(typed: str, intended: str) -> bool:
    """Return True for "were" and "we're", and False for "don t" and "don't", which differ only in punctuation."""
    are_words = lexicon.is_word(typed) and lexicon.is_word(intended)
    return are_words or keep_alphanumerics(typed) != keep_alphanumerics(intended)


@dataclass(frozen=True)
class TitlePair:
    """A clean title or sentence, and a version with errors."""

    original: str
    corrupted: str

    @cached_property
    def changes(self) -> list[tuple[Span, str]]:
        """Each span of `corrupted` that has other words than `original`, with the original words."""
        spans, original_words = find_word_spans(self.corrupted), split_normalized_words(self.original)
        matcher = SequenceMatcher(None, original_words, split_normalized_words(self.corrupted), autojunk=False)
        changes = []
        for operation, original_start, original_end, start, end in matcher.get_opcodes():
            if operation == "replace":
                span = Span(spans[start].start, spans[end - 1].end)
                intended = " ".join(original_words[original_start:original_end])
                if _is_different_word(normalize_word(span.extract(self.corrupted)), intended):
                    changes.append((span, intended))
        return changes

    @property
    def word_pair(self) -> frozenset[str]:
        """The two words of the first change, in either order."""
        span, intended = self.changes[0]
        return frozenset(map(keep_alphanumerics, [span.extract(self.corrupted), intended]))

    @property
    def is_error(self) -> bool:
        """Whether a word changes, other than between "accident" and "incident", which are both correct."""
        return bool(self.changes) and not all(word.startswith(("incident", "accident")) for word in self.word_pair)

    def overlaps_error(self, span: Span) -> bool:
        """Return whether `span` of `corrupted` overlaps a change."""
        return any(span.overlaps(changed) for changed, _ in self.changes)


def collect_texts(sets: Iterable[list[TitlePair]]) -> list[str]:
    """Return the distinct originals and corruptions, sorted."""
    return sorted({text for pair in chain.from_iterable(sets) for text in (pair.original, pair.corrupted)})


def sample_items[Item](items: Sequence[Item], limit: int | None) -> list[Item]:
    """Return the first `limit` items of a fixed random permutation, so that a larger sample contains a smaller."""
    return random.Random(0).sample(items, len(items))[:limit]


def find_hunspell_rejections(words: Iterable[str]) -> set[str]:
    """Return those of `words` that Hunspell's American dictionary lacks."""
    command = ["hunspell", "-d", "en_US", "-i", "utf-8", "-L"]
    output = subprocess.run(command, input="\n".join(words), capture_output=True, text=True, check=True).stdout
    return set(output.split())


def _read_held_out_titles(path: Path) -> list[str]:
    return select_titles(read_titles(path).rows["title"], "held-out")


def _read_homophones(data: Path) -> list[Pair]:
    return [pair for pair in read_pairs(str(data / "titles/homophones.csv")) if is_confusable(*pair)]


def _read_title_pairs(path: Path, original: str, corrupted: str) -> list[TitlePair]:
    return [TitlePair(*row) for row in read_table(path, {original: (), corrupted: ()}).rows.to_numpy()]


def load_clean_titles(data: Path) -> dict[str, list[str]]:
    """Return the groups of titles into which no error was inserted."""
    return {
        "Held-out story titles": _read_held_out_titles(data / "stories/stories.jsonl.gz"),
        "Held-out book titles": _read_held_out_titles(data / "titles/book_titles.csv"),
        "clean_titles.csv": list(read_titles(data / "titles/clean_titles.csv").rows["title"]),
    }


def load_name_titles() -> dict[str, list[str]]:
    """Return 300 model-written, correct titles with names, brands and loanwords, by kind."""
    rows = pd.read_csv(Path(__file__).with_name("title_names.csv"))
    return {f"With a {kind}": list(group["title"]) for kind, group in rows.groupby("kind", sort=False)}


def load_paper_pairs(data: Path, validation: bool) -> dict[str, list[TitlePair]]:
    """Return the paper's two test sets, or with `validation` its generators' output on held-out titles."""
    kinds = ("spelling", "confusion")
    if not validation:
        return {kind: _read_title_pairs(data / f"titles/test_{kind}.csv", "original", "corrupted") for kind in kinds}
    titles, pairs = _read_held_out_titles(data / "stories/stories.jsonl.gz"), group_homophones(_read_homophones(data))
    return {
        kind: [TitlePair(error.original, error.corrupted) for error in corrupt_titles(titles, kind, pairs=pairs)]
        for kind in kinds
    }


def load_human_misspellings(data: Path) -> dict[str, list[Pair]]:
    """Return the held-out (wrong, right) pairs of Mitton's corpora: the near non-words in three groups, and all."""
    rows = read_table(data / "titles/misspellings.csv", {"wrong": (), "right": ()}).rows.to_numpy()
    pairs = sorted(filter(is_held_out, {(normalize_word(wrong), normalize_word(right)) for wrong, right in rows}))
    alphabetic = [pair for pair in pairs if pair[0].replace("'", "").isalpha()]
    near = [pair for pair in alphabetic if lexicon.compute_edit_distance(*pair) <= MAX_NEAR_EDITS]
    rejected = find_hunspell_rejections(wrong.capitalize() for wrong, _ in near)  # Capitalized, so names pass.
    non_words = [(wrong, right) for wrong, right in near if wrong.capitalize() in rejected]
    long = [(wrong, right) for wrong, right in non_words if len(right) >= MIN_MISSPELT_LENGTH]
    return {
        "common": [pair for pair in long if lexicon.get_zipf(pair[0]) >= MIN_COMMON_ZIPF],
        "learners'": [pair for pair in long if lexicon.get_zipf(pair[0]) < MIN_COMMON_ZIPF],
        "of short words": [(wrong, right) for wrong, right in non_words if len(right) < MIN_MISSPELT_LENGTH],
        "unfiltered": pairs,
    }


def _insert_pairs(texts: Sequence[str], word_pairs: Sequence[Pair], max_uses: int) -> list[TitlePair]:
    """Return up to `MAX_SET_SIZE` texts with one (wrong, right) substitution each."""
    rng, occurrences = random.Random(0), index_words(texts)
    pairs = [
        TitlePair(text, Corruption.from_span(text, span, wrong).corrupted)
        for wrong, right in sorted(set(word_pairs))
        for text, span in rng.sample(occurrences[right], min(max_uses, len(occurrences[right])))
    ]
    errors = [pair for pair in pairs if pair.is_error]
    return rng.sample(errors, min(MAX_SET_SIZE, len(errors)))


def build_unseen_sets(data: Path, titles: list[str]) -> dict[str, list[TitlePair]]:
    """Return held-out `titles` and sentences with human errors from held-out word pairs."""
    sets = {}
    for name, pairs in load_human_misspellings(data).items():
        max_uses = MAX_COMMON_MISSPELLING_USES if name == "common" else MAX_MISSPELLING_USES
        sets[f"Human misspellings, {name}"] = _insert_pairs(titles, pairs, max_uses)
    homophones = [pair for pair in _read_homophones(data) if is_held_out(pair)]
    homophones += [(second, first) for first, second in homophones]
    sentences = TrainingData.read(str(data / "stories/stories.jsonl.gz"), None, None, []).select_sentences("held-out")
    for name, texts in (("titles", titles), ("short sentences", sentences)):
        sets[f"Sound-alikes in {name}"] = _insert_pairs(texts, homophones, MAX_HOMOPHONE_USES)
    return sets


def add_second_errors(pairs: Sequence[TitlePair]) -> list[tuple[str, int]]:
    """Drop the second letter of the longest other word. Return each such text, and its first error's word index."""
    results = []
    for pair in pairs:
        text, spans = pair.corrupted, find_word_spans(pair.corrupted)
        others = [span for span in spans if not pair.overlaps_error(span) and span.length >= MIN_MISSPELT_LENGTH]
        if others:
            offset = max(others, key=lambda span: span.length).start + 1
            results.append((text[:offset] + text[offset + 1 :], list(map(pair.overlaps_error, spans)).index(True)))
    return results


def load_real_word_errors(data: Path) -> list[TitlePair]:
    """Return Wikipedia sentences after and before an editor replaced one real word by another."""
    columns = {"sentence": (), "offset": (), "wrong": (), "right": ()}
    return [
        TitlePair(sentence[: int(offset)] + right + sentence[int(offset) + len(wrong) :], sentence)
        for sentence, offset, wrong, right in read_table(data / "titles/real_word_errors.csv", columns).rows.to_numpy()
    ]


def load_bea_pairs(data: Path) -> list[TitlePair]:
    """Return the tokenized learners' sentences of BEA-60k, with their spelling corrections."""
    return _read_title_pairs(data / "titles/test_bea.csv", "correction", "source")
