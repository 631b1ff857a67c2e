"""Readers of the weights directories that releases 0.1 and 0.2 wrote."""

from pathlib import Path

from bnf.runtime.loading.weights import Weights


def get_writer_kind(weights: Weights) -> str:
    """Return the kind of an adapter. A file without the `writer` setting holds the paper's writer."""
    return str(weights.settings.get("writer", "paper"))


def list_threshold_files(path: Path) -> list[Path]:
    """Return the existing files with the paper levels' thresholds: `path`, and then the older `title_verdict`."""
    return [file for file in (path, path.with_stem("title_verdict")) if file.exists()]
