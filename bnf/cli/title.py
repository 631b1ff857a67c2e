"""`bnf title`."""

from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from bnf.cli.common import (
    Column,
    Json,
    TitleFile,
    Titles,
    Weights,
    WordFile,
    print_result,
    raise_if_problems,
    read_given_titles,
    read_kept_words,
    show_progress,
)
from bnf.errors import InputError

if TYPE_CHECKING:
    from bnf.title.results import TitleCheck


def _format_check(check: "TitleCheck") -> str:
    itr = f"ITR {check.itr:5.2f}" if check.understood else ""
    return f"ok    {itr}  {check.text}" if check.ok else f"CHECK {itr:9}  {check.text}\n      {check.verdict}"


def title(
    texts: Titles = None,
    file: TitleFile = None,
    column: Column = None,
    header: Annotated[
        bool | None,
        Option(help="Whether the file's first row is a heading. By default it is detected.", show_default=False),
    ] = None,
    words: WordFile = None,
    level: Annotated[
        Literal["hidden", "storyline", "story"], Option(help="Where the reported ITR comes back from.")
    ] = "hidden",
    reduction: Annotated[Literal["inf", "sup", "mean", "sum"], Option(help="From words to one ITR.")] = "inf",
    as_json: Json = False,
    weights: Weights = None,
) -> None:
    """Check story titles."""
    # An unreadable file is rejected before any model loads.
    titles, kept_words = read_given_titles(texts, file, column, header), read_kept_words(words)
    from bnf.title.check import load_checker

    results = load_checker(weights).check_many(titles.texts, level, reduction, kept_words)
    problems = list(titles.problems)
    for location, result in zip(show_progress(titles.locations), results, strict=True):
        if isinstance(result, InputError):
            problems.append(f"{location}{result}")
        else:
            print_result(result.to_dict(), _format_check(result), as_json)
    raise_if_problems(problems)
