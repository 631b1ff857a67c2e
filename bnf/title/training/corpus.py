"""The training data of a writer and its title check: tables, splits, and the usable titles and sentences."""

import html
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self, get_args

import pandas as pd

from bnf.errors import InputError
from bnf.files.tables import read_table
from bnf.files.titles import read_titles
from bnf.text.corruptions import load_default_pairs, read_pairs
from bnf.text.noise import ErrorGenerator
from bnf.text.words import normalize_text, normalize_word, split_words

MAX_TITLE_WORDS = 18
MIN_SENTENCE_WORDS, MAX_SENTENCE_WORDS = 3, 12
MIN_CAPITALIZED_RATIO = 4
"""Within sentences, a proper noun is capitalized at least this many times as often as it is lower-case."""

Split = Literal["train", "verdict", "calibration", "held-out"]

_COLUMNS = {"title": (), "story": ("text", "selftext", "body")}
_OPTIONAL_COLUMNS = {"storyline": (), "genre": ()}
_SENTENCE_END = re.compile(r"(?<!\bMr\.)(?<!\bMrs\.)(?<!\bMs\.)(?<!\bDr\.)(?<!\bSt\.)(?:(?<=[.!?])|(?<=[.!?]\"))\s+")
_PROSE = re.compile(r"\"?[A-Z][A-Za-z0-9 ,;'\"\-.!?]*[.!?]\"?")
_MID_SENTENCE_WORD = re.compile(r"(?<=[a-z,] )[A-Za-z][a-z]{2,}\b")


def assign_split(title: str) -> Split:
    """Return the split by a hash of `title`, so that it is the same in every run."""
    reserved: tuple[Split, ...] = ("held-out", "calibration", "verdict")
    bucket = zlib.crc32(normalize_word(title).encode()) % 10
    return reserved[bucket] if bucket < len(reserved) else "train"


def select_titles(titles: Iterable[str], split: Split) -> list[str]:
    """Return the distinct titles of `split` that have 1 to `MAX_TITLE_WORDS` words."""
    unique = dict.fromkeys(html.unescape(title).strip() for title in titles)
    return [one for one in unique if 0 < len(split_words(one)) <= MAX_TITLE_WORDS and assign_split(one) == split]


def split_sentences(story: str) -> Iterator[str]:
    """Yield each sentence, without Markdown asterisks or HTML entities."""
    for paragraph in html.unescape(story).replace("*", "").splitlines():
        yield from filter(None, _SENTENCE_END.split(normalize_text(paragraph).strip()))


def is_prose(sentence: str) -> bool:
    """Return whether `sentence` is complete, in ASCII, and has balanced quotation marks."""
    return bool(_PROSE.fullmatch(sentence)) and sentence.count('"') % 2 == 0


def _read_stories(source: str) -> pd.DataFrame:
    rows = read_table(source, _COLUMNS, _OPTIONAL_COLUMNS).warn_and_get_rows()
    return rows.reindex(columns=[*_COLUMNS, *_OPTIONAL_COLUMNS], fill_value="")


@dataclass(frozen=True)
class TrainingData:
    """The tables given to `bnf train story`."""

    stories: pd.DataFrame
    """For the writer. Columns `title`, `story`, `storyline` and `genre`, of which the last two may be empty."""
    prose: pd.DataFrame
    """For the title check, with the same columns."""
    extra_titles: Sequence[str]
    error_generator: ErrorGenerator

    @classmethod
    def read(
        cls, stories: str, titles: str | None, misspellings: str | None, pairs: Sequence[str], prose: str | None = None
    ) -> Self:
        """Read the files named by the command's options. `prose` defaults to `stories`."""
        story_rows = _read_stories(stories)
        prose_rows = _read_stories(prose) if prose else story_rows
        if not all(select_titles(prose_rows["title"], split) for split in get_args(Split)):
            raise InputError("There are too few stories to keep some aside for calibration. Use at least a hundred.")
        human_errors = []
        if misspellings:
            rows = read_table(misspellings, {"wrong": (), "right": ()}).warn_and_get_rows()
            human_errors = list(rows.itertuples(index=False))
        homophones = [pair for source in pairs for pair in read_pairs(source)] or load_default_pairs()
        extra_titles = list(read_titles(titles).warn_and_get_rows()["title"]) if titles else []
        return cls(story_rows, prose_rows, extra_titles, ErrorGenerator(human_errors, homophones))

    def filter_proofread(self, texts: Sequence[str]) -> list[str]:
        """Return the texts without an obvious error, or all of them if there are none."""
        return list(filter(self.error_generator.is_proofread, texts)) or list(texts)

    def select_title_groups(self, split: Split) -> tuple[list[str], list[str]]:
        """Return the prose's titles and the extra titles of `split`."""
        return select_titles(self.prose["title"], split), select_titles(self.extra_titles, split)

    def select_proofread_titles(self, split: Split) -> list[list[str]]:
        """Return the non-empty title groups of `split`, without titles that have an obvious error."""
        return [self.filter_proofread(group) for group in self.select_title_groups(split) if group]

    def select_sentences(self, split: Split, max_words: int = MAX_SENTENCE_WORDS) -> list[str]:
        """Return the distinct prose sentences of `split` with at most `max_words` words."""
        stories = [row.story for row in self.prose.itertuples() if assign_split(row.title) == split]
        sentences = dict.fromkeys(sentence for story in stories for sentence in split_sentences(story))
        return [one for one in sentences if MIN_SENTENCE_WORDS <= len(one.split()) <= max_words and is_prose(one)]

    def find_proper_nouns(self, splits: Sequence[Split]) -> list[str]:
        """Return, in lower case, the words that the prose of `splits` usually capitalizes in mid-sentence."""
        stories = [row.story for row in self.prose.itertuples() if assign_split(row.title) in splits]
        counts = Counter(_MID_SENTENCE_WORD.findall("\n".join(stories)))
        return [
            word.lower()
            for word, count in counts.items()
            if word.istitle() and count >= MIN_CAPITALIZED_RATIO * counts[word.lower()]
        ]
