"""Options and output that several commands share."""

import json
import sys
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from typer import Argument, Option

from bnf import limits
from bnf.errors import InputError

Json = Annotated[bool, Option("--json", help="Print one JSON object a line.")]
Weights = Annotated[Path | None, Option(envvar="BNF_WEIGHTS", help="A directory written by `bnf train`.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
Model = Annotated[
    str | None, Option(envvar="BNF_AUDIT_MODEL", help="A Hub id, a directory, an OpenAI-compatible URL, or “hardened”.")
]
ServedModel = Annotated[str | None, Option(help="The model's name at the endpoint.")]
Prompt = Annotated[str | None, Option(help="The prompt, with {premise} and {hypothesis}.")]
AnswerPattern = Annotated[str | None, Option(help="A regular expression with the groups `explanation` and `label`.")]
Rules = Annotated[str, Option(envvar="BNF_AUDIT_RULES", help="esnli, driving, or your own TOML file.")]
Writer = Annotated[
    str | None,
    Option(
        envvar="BNF_WRITER",
        help="A chat model's Hub id, directory or URL; default for the built-in writer; paper for the paper's GPT-2.",
        show_default=False,
    ),
]
OutputDirectory = Annotated[Path, Option(help="The output directory.")]
Titles = Annotated[list[str] | None, Argument(help="Titles.", show_default=False)]
TitleFile = Annotated[str | None, Option(help="One title a line, or a table.")]
Column = Annotated[str | None, Option(help="The name or number of the column of titles, if not “title”.")]
WordFile = Annotated[Path | None, Option("--words", help="A file of words to keep as typed, one a line.")]
PROGRESS_DELAY_SECONDS = 2


def _validate_optional_seed(seed: int | None) -> int | None:
    return None if seed is None else limits.validate_seed(seed)


_SEED = Option(callback=_validate_optional_seed, help="The same seed gives the same result.")
Seed = Annotated[int, _SEED]
OptionalSeed = Annotated[int | None, _SEED]


def print_result(record: dict[str, Any], text: str, as_json: bool) -> None:
    """Print `record` as one line of JSON if `as_json`, and otherwise `text`."""
    print(json.dumps(record) if as_json else text, flush=True)


def show_progress[T](items: Collection[T]) -> Iterable[T]:
    """Wrap `items` in a progress bar, unless the results go to a terminal and so show the progress themselves."""
    from tqdm import tqdm

    # Given None, tqdm draws only if standard error is a terminal.
    return tqdm(items, disable=sys.stdout.isatty() or None, delay=PROGRESS_DELAY_SECONDS)


def raise_if_problems(problems: Sequence[str]) -> None:
    """Raise one `InputError` that lists the skipped inputs. Call it after processing the valid ones."""
    if problems:
        raise InputError("\n".join(problems))


class GivenTitles(NamedTuple):
    """The titles of a command line or of a file."""

    texts: list[str]
    locations: list[str]
    """The prefix of each title's error message, such as "titles.csv, line 3: ". Empty for the command line."""
    problems: list[str]
    """One message for each skipped row of the file."""


def read_given_titles(
    texts: list[str] | None, file: str | None, column: str | None, has_header: bool | None = None
) -> GivenTitles:
    """Read the options `Titles`, `TitleFile` and `Column`."""
    if texts and not file:
        return GivenTitles(texts, [""] * len(texts), [])
    if texts or not file:
        raise InputError("Give either titles or --file.")
    from bnf.files.titles import read_titles

    table = read_titles(file, column, has_header=has_header)
    titles = table.rows.iloc[:, 0]
    locations = [f"{Path(file).name}, line {line}: " for line in titles.index]
    return GivenTitles(titles.tolist(), locations, table.problems)


def read_kept_words(path: Path | None) -> tuple[str, ...]:
    """Read the option `WordFile`."""
    from bnf.files.titles import read_words

    return read_words(path) if path else ()
