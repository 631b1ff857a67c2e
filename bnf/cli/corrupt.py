"""`bnf corrupt`."""

from typing import Annotated, Literal

from typer import Option

from bnf.cli.common import Column, Json, Seed, TitleFile, Titles, print_result, raise_if_problems, read_given_titles


def corrupt(
    texts: Titles = None,
    file: TitleFile = None,
    column: Column = None,
    kind: Annotated[
        Literal["spelling", "confusion"], Option(help="Misspell a word, or swap in a sound-alike.")
    ] = "spelling",
    pairs: Annotated[str | None, Option(help="A table of sound-alikes: word and homophone, or pun and target.")] = None,
    tagger: Annotated[
        bool, Option(help="Misspell only nouns and adjectives, as the paper does. Needs en_core_web_sm.")
    ] = False,
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """Corrupt titles as the paper does. Titles with no suitable word are skipped."""
    from dataclasses import asdict

    from bnf.text.corruptions import corrupt_titles, group_homophones, read_pairs

    titles = read_given_titles(texts, file, column)
    homophones = group_homophones(read_pairs(pairs)) if pairs else None
    for corruption in corrupt_titles(titles.texts, kind, seed=seed, tagger=tagger, pairs=homophones):
        print_result(asdict(corruption), corruption.corrupted, as_json)
    raise_if_problems(titles.problems)
