"""`bnf story`."""

import sys
from typing import Annotated

from typer import Option

from bnf.cli.common import Json, OptionalSeed, Weights, WordFile, Writer, print_result, read_kept_words
from bnf.story.options import DIVERSITY, Genre, Length


def story(
    title: str,
    bnf: Annotated[bool, Option(help="First apply the title check's confident fixes.")] = True,
    genre: Annotated[Genre | None, Option(help="By default the title decides.")] = None,
    length: Annotated[Length, Option(help="5, 8 or 12 sentences.")] = "medium",
    seed: OptionalSeed = None,
    diversity: Annotated[float, Option(help="The sampling temperature, 0.1 to 1.5.")] = DIVERSITY,
    words: WordFile = None,
    writer: Writer = None,
    as_json: Json = False,
    weights: Weights = None,
) -> None:
    """Write a story from a title."""
    from bnf.story.write import write_story

    result = write_story(
        title,
        bnf=bnf,
        genre=genre,
        length=length,
        seed=seed,
        diversity=diversity,
        words=read_kept_words(words),
        writer=writer,
        weights=weights,
    )
    if result.note:
        print(result.note, file=sys.stderr)
    storyline = "; ".join(result.storyline)
    print_result(result.to_dict(), f"{result.title}\n[{storyline}]\n\n{result.story}", as_json)
