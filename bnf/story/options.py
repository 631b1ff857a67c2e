"""The story writer's options. This module has no slow imports, because `bnf --help` reads it."""

from typing import Literal, get_args

Genre = Literal[
    "adventure", "children", "comedy", "everyday", "fantasy", "horror", "mystery", "romance", "science fiction"
]
GENRES: tuple[Genre, ...] = get_args(Genre)
Length = Literal["short", "medium", "long"]
LENGTHS: dict[Length, int] = {"short": 5, "medium": 8, "long": 12}
"""In sentences."""
WriterName = Literal["default", "paper"]
DIVERSITY = 0.4
"""The default sampling temperature. Above about 0.5, a model of this size becomes incoherent."""
