"""An audit's output directory. It is locked by one audit at a time, and its query caches are never deleted."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from bnf.errors import InputError
from bnf.files.output import check_overwrite, write_atomically

PAIRS, REPORT, SUMMARY = "pairs.csv", "report.html", "summary.json"
CHANGES = "changes.csv"
"""Written by a replay only."""
CACHE = "queries.jsonl"
NEXT_CACHE = "queries.next.jsonl"
"""The cache of an audit that will replace a finished one, which stays intact until then."""


def _is_finished(directory: Path) -> bool:
    """The summary is written last, so an audit is finished once it has one that can be read."""
    try:
        json.loads((directory / SUMMARY).read_bytes())
    except (FileNotFoundError, ValueError):
        return False
    return True


@dataclass(frozen=True)
class AuditDirectory:
    """A directory that this process has locked, and the cache file that its audit should use."""

    path: Path
    cache_path: Path

    @classmethod
    @contextmanager
    def acquire(cls, path: Path, *, overwrite: bool, reuse_queries: bool) -> Iterator["AuditDirectory"]:
        """Lock the directory `path`. An unfinished audit is resumed, and a finished one requires `overwrite`."""
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / ".lock").acquire(blocking=False)
        except Timeout as error:
            raise InputError(
                f"Another audit is writing to {path}. Wait for it, or choose another directory."
            ) from error
        with lock:
            is_finished, is_replacing = _is_finished(path), (path / NEXT_CACHE).exists()
            is_resumable = not is_finished and (is_replacing or (path / CACHE).exists())
            if not is_resumable:
                check_overwrite([path / name for name in (PAIRS, REPORT, SUMMARY)], overwrite)
            # By default a finished audit's answers are not reused: the model behind a name may have changed.
            needs_new_cache = is_replacing or (is_finished and not reuse_queries)
            yield cls(path, path / (NEXT_CACHE if needs_new_cache else CACHE))

    def write_results(self, results: Mapping[str, bytes]) -> None:
        """Write `results`, which maps file names to contents. After a failure here, the same command resumes."""
        (self.path / SUMMARY).unlink(missing_ok=True)
        if self.cache_path.name == NEXT_CACHE and self.cache_path.exists():
            self.archive_cache(self.path / CACHE)
            self.cache_path.replace(self.path / CACHE)
        for name in sorted(results, key=lambda name: name == SUMMARY):
            write_atomically(self.path / name, results[name])

    def archive_cache(self, cache_path: Path) -> None:
        """Rename the file `cache_path` with the first unused number, so that the next audit does not load it."""
        if cache_path.exists():
            numbered = (self.path / f"queries.{number}.jsonl" for number in count(1))
            cache_path.rename(next(path for path in numbered if not path.exists()))
