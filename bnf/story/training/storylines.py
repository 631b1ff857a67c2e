"""A storyline for each training story: the table's own, its sentences' key phrases, or the paper's keywords."""

import html
from functools import cache
from itertools import islice
from typing import Any

from bnf.errors import InputError, ModelError
from bnf.story.content import is_about_posting, is_explicit
from bnf.story.options import LENGTHS
from bnf.story.results import Draft
from bnf.text.words import is_stop_word, normalize_word, split_normalized_words, split_words
from bnf.title.paper_levels import KEYWORD_COUNT
from bnf.title.training.corpus import is_prose, split_sentences

ITEM_SEPARATOR = ";"
MAX_PHRASE_WORDS = 4
SENTENCE_WORD_COUNTS = range(3, 31)


def _select_prose(sentences: list[str]) -> list[str]:
    prose = [sentence for sentence in sentences if is_prose(sentence) and not is_about_posting(sentence)]
    return [sentence for sentence in prose if len(sentence.split()) in SENTENCE_WORD_COUNTS]


def parse_given_storyline(title: str, story: str, storyline: str, genre: str) -> Draft:
    """Parse a row that has its own `storyline`. Its `story` has a line for each item, or is empty."""
    items = tuple(item.strip() for item in storyline.strip(ITEM_SEPARATOR).split(ITEM_SEPARATOR))
    sentences = tuple(line for line in story.splitlines() if line.strip())
    if sentences and len(sentences) != len(items):
        raise InputError(
            f"“{title}” has {len(items)} storyline items, but {len(sentences)} lines of story. "
            f"Separate the items with “{ITEM_SEPARATOR}”, and give each a line."
        )
    return Draft(title, items, sentences, genre.lower() or None)


def extract_key_phrases(title: str, story: str, genre: str) -> Draft | None:
    """Outline a story, or a long one's opening and last sentence. Return None if it is explicit or too short."""
    sentences = _select_prose(list(split_sentences(story)))
    if len(sentences) > LENGTHS["long"]:
        sentences = sentences[: LENGTHS["medium"] - 1] + sentences[-1:]
    if len(sentences) < LENGTHS["short"] or is_explicit(" ".join([title, *sentences])):
        return None
    phrases = []
    for sentence in sentences:
        content = [word for word in split_words(sentence) if not is_stop_word(normalize_word(word))]
        phrases.append(" ".join(content[:MAX_PHRASE_WORDS]))
    return Draft(html.unescape(title), tuple(phrases), tuple(sentences), genre.lower() or None)


@cache
def _load_keyword_extractor() -> Any:
    """Load YAKE, the paper's keyword extractor. It is an optional extra, because its licence is the AGPL."""
    try:
        import yake
    except ImportError as error:
        raise ModelError('Finding keywords needs YAKE (AGPL-3.0). Run `pip install -e ".[yake]"`.') from error
    return yake.KeywordExtractor(lan="en", n=1, top=200, dedup_lim=1.0)


def extract_keywords(title: str, story: str) -> Draft | None:
    """Outline a story's opening with one keyword a sentence. Return None if it is explicit or too short."""
    opening = list(islice(split_sentences(story), 2 * KEYWORD_COUNT))
    if is_explicit(" ".join([title, *opening])):
        return None
    prose = _select_prose(opening)
    ranked = _load_keyword_extractor().extract_keywords(" ".join(prose))
    rank = {normalize_word(word): index for index, (word, _) in enumerate(ranked)}
    in_title = set(split_normalized_words(title))
    keywords: list[str] = []
    sentences = []
    for sentence in prose:
        words = split_words(sentence)
        unused = rank.keys() - set(map(normalize_word, keywords))
        candidates = [word for word in words if word.isalpha() and normalize_word(word) in unused]
        if candidates and len(keywords) < KEYWORD_COUNT:
            best = min(candidates, key=lambda word: (normalize_word(word) not in in_title, rank[normalize_word(word)]))
            is_name = best != words[0] and best.istitle() and best.lower() not in story
            keywords.append(best if is_name else best.lower())
            sentences.append(sentence)
    return Draft(html.unescape(title), tuple(keywords), tuple(sentences)) if len(keywords) == KEYWORD_COUNT else None
