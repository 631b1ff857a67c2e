"""The location of the manual, which the app serves and `bnf space` uploads."""

import sysconfig
from pathlib import Path

_MANUAL_DIRECTORIES = (Path(__file__).parents[2] / "docs", Path(sysconfig.get_path("data"), "share/back-n-forth"))
"""In a checkout or a Space, and in an installed wheel."""


def find_manual_pages() -> dict[str, Path]:
    """Map each page's path within the manual to its file."""
    for directory in _MANUAL_DIRECTORIES:
        if (directory / "glossary.md").exists():
            return {path.relative_to(directory).as_posix(): path for path in sorted(directory.rglob("*.md"))}
    return {}
