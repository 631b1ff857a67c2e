"""A whole story from a title, and the comparison of its stories without and with the title check."""

import secrets
from collections.abc import Iterable, Iterator
from itertools import zip_longest
from pathlib import Path

from bnf.runtime.concurrency import get_last
from bnf.story.options import DIVERSITY, Genre, Length
from bnf.story.results import Comparison, Draft, Sampling, Story
from bnf.story.writer import Writer, load_writer
from bnf.title.results import TitleCheck

MAX_RANDOM_SEED = 10**6
"""A generated seed is short enough to type."""


def write_story(
    title: str,
    *,
    bnf: bool = True,
    genre: Genre | None = None,
    length: Length = "medium",
    seed: int | None = None,
    diversity: float = DIVERSITY,
    words: Iterable[str] = (),
    writer: str | Path | None = None,
    weights: str | Path | None = None,
) -> Story:
    """Plan a storyline for `title`, and write a sentence for each of its items.

    Args:
        title: Up to 300 characters of English.
        bnf: Whether the title check's confident fixes are applied to the title first.
        genre: None leaves it to the title. The paper's writer ignores it.
        length: "short", "medium" or "long", for 5, 8 or 12 sentences.
        seed: The same seed gives the same story. None picks one, which the result reports.
        diversity: The sampling temperature, from 0.1 to 1.5.
        words: Words that the title check keeps as typed.
        writer: A chat model's Hub id, directory or URL, or "default" or "paper" for a tuned writer.
        weights: A directory written by `bnf train story`.

    Raises:
        BnfError: An argument is invalid, or a model cannot be loaded.
    """
    from bnf.title.check import check_title  # It imports PyTorch, and the page imports this module.

    sampling = Sampling(secrets.randbelow(MAX_RANDOM_SEED) if seed is None else seed, diversity)
    story_writer = load_writer(weights, writer)
    check = check_title(story_writer.validate_title(title), words=words, weights=weights) if bnf else None
    draft = get_last(story_writer.write(check.autocorrected if check else title, sampling, genre, length))
    return Story(title, draft, sampling.seed, check)


def compare(
    writer: Writer, check: TitleCheck, sampling: Sampling, genre: str | None = None, length: Length = "medium"
) -> Iterator[Comparison]:
    """Yield the stories of the typed and the autocorrected title after each word. They differ in nothing else."""
    streams = {title: writer.write(title, sampling, genre, length) for title in (check.text, check.autocorrected)}
    latest: dict[str, Draft] = {}
    for drafts in zip_longest(*streams.values()):
        latest |= {title: draft for title, draft in zip(streams, drafts, strict=True) if draft}
        without = Story(check.text, latest[check.text], sampling.seed, None)
        yield Comparison(check, without, Story(check.text, latest[check.autocorrected], sampling.seed, check))
