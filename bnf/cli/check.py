"""`bnf check`, with the conventions of codespell."""

import difflib
import io
import os
import re
import sys
from bisect import bisect_right
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option

import bnf
from bnf import limits
from bnf.cli.common import Weights, WordFile, raise_if_problems, read_kept_words
from bnf.errors import InputError, describe_error

if TYPE_CHECKING:
    from bnf.title.results import TextCheck

MARKDOWN_SUFFIXES = (".md", ".markdown")
SUFFIXES = (*MARKDOWN_SUFFIXES, ".txt", ".text")


def _list_files(path: Path) -> Iterator[Path]:
    """Yield `path`, or the text and Markdown files below it. Hidden files and directories are skipped."""
    if not path.is_dir():
        yield path
    for directory, subdirectories, names in path.walk():
        subdirectories[:] = sorted(name for name in subdirectories if not name.startswith("."))
        yield from (directory / name for name in sorted(names) if name.lower().endswith(SUFFIXES) and name[0] != ".")


def _read_document(path: Path) -> str:
    from bnf.files.titles import read_text

    if path.suffix and path.suffix.lower() not in SUFFIXES:
        raise InputError(f"Only plain text and Markdown can be checked ({', '.join(SUFFIXES)}, or no suffix).")
    return read_text(path, limits.MAX_TEXT_LENGTH)


def _format_findings(path: Path, result: "TextCheck", *, is_written: bool) -> Iterator[str]:
    """Yield `file:line:column: word ==> suggestions` for each flagged word. Columns count characters from 1."""
    line_starts = [match.end() for match in re.finditer(r"\A\ufeff?|\r\n?|\n", result.text)]
    for word in result.flagged:
        line = bisect_right(line_starts, word.start)
        fixes = (
            f"{word.read_as}{' (fixed)' * is_written}" if word.confident else f"{', '.join(word.suggestions)} (unsure)"
        )
        yield f"{path}:{line}:{word.start - line_starts[line - 1] + 1}: {word.text} ==> {fixes}\n"


def _format_diff(path: Path, result: "TextCheck") -> bytes:
    """Return the confident fixes as a unified diff that `patch -p0` applies."""
    before, after = (io.StringIO(text, newline="\n").readlines() for text in (result.text, result.autocorrected))
    lines = difflib.unified_diff(before, after, f"{path}\t", f"{path}\t")
    patch = "".join(line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n" for line in lines)
    return patch.encode(errors="surrogateescape")


def _write_fixes(path: Path, result: "TextCheck") -> None:
    from bnf.files.output import write_atomically

    if not path.is_file() or not os.access(path, os.W_OK):
        raise InputError("It is not a writable file, so nothing was written.")
    if _read_document(path) != result.text:
        raise InputError("It changed during the check, so nothing was written.")
    write_atomically(path, result.autocorrected.encode())


def check(
    paths: Annotated[list[Path], Argument(help="Plain text or Markdown files, or directories.", show_default=False)],
    words: WordFile = None,
    diff: Annotated[bool, Option("--diff", help="Print the confident fixes as a unified diff.")] = False,
    write: Annotated[bool, Option("--write", help="Apply the confident fixes to the files.")] = False,
    weights: Weights = None,
) -> None:
    """Check the prose of documents. The exit status is 1 if a finding remains."""
    kept_words, problems, has_findings = read_kept_words(words), [], False
    for path in dict.fromkeys(file for root in paths for file in _list_files(root)):
        try:
            text, markdown = _read_document(path), path.suffix.lower() in MARKDOWN_SUFFIXES or None
            result = bnf.check_text(text, markdown=markdown, words=kept_words, weights=weights)
            if write and result.confident:
                _write_fixes(path, result)
        except (InputError, OSError) as error:
            problems.append(f"{path}: {describe_error(error)}")
            continue
        (sys.stderr if diff else sys.stdout).writelines(_format_findings(path, result, is_written=write))
        sys.stdout.flush()
        if diff:
            sys.stdout.buffer.write(_format_diff(path, result))
        has_findings |= bool(result.uncertain if write else result.flagged)
    raise_if_problems(problems)
    if has_findings:
        raise Exit(1)
