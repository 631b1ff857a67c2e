"""The local working copy of a repository's logs: change detection and merging.

The repository has other writers: a previous instance of the Space that is still running, and the owner. A tombstone
overrides every other version. Otherwise the remote version wins, and unsent local rows move to the log's next file.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub.utils.sha import git_hash

from bnf.files.output import write_atomically
from bnf.study.log import LogFiles, extract_tombstone, lock_log, remove_shared_rows


def _read_content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""


@dataclass(frozen=True)
class _Version:
    """The last known remote version of a file. The default represents a missing file."""

    blob_id: str = git_hash(b"")
    size: int = 0


class WorkingCopy:
    """A directory of logs. File names are relative paths, as in the repository."""

    def __init__(self, directory: Path) -> None:
        self.directory = directory
        self._stored: dict[Path, _Version] = {}

    def list_files(self) -> list[Path]:
        """Return the paths of all log files."""
        return sorted(self.directory.rglob("*.csv"))

    def _matches(self, path: Path, content: bytes) -> bool:
        return git_hash(content) == self._stored.get(path, _Version()).blob_id

    def is_stored(self, path: Path) -> bool:
        """Return whether the repository has the current content of every file of the log that contains `path`."""
        files = {path, *LogFiles(path).list_files()}
        return all(self._matches(file, _read_content(file)) for file in files)

    def mark_stored(self, files: Mapping[str, bytes]) -> None:
        """Record that the repository holds these contents."""
        for name, content in files.items():
            self._stored[self.directory / name] = _Version(git_hash(content), len(content))

    def read_unsent(self) -> dict[str, bytes]:
        """Return the content of each file that differs from its remote version."""
        self._propagate_tombstones()
        files = {}
        for path in self.list_files():
            if self._matches(path, _read_content(path)):
                continue
            with lock_log(path):  # Prevents reading a partially written row.
                files[path.relative_to(self.directory).as_posix()] = _read_content(path)
        return files

    def list_erased(self) -> list[Path]:
        """Return the files that begin with a tombstone."""
        return [path for path in self.list_files() if extract_tombstone(_read_content(path))]

    def _propagate_tombstones(self) -> None:
        """Copy each tombstone to all files of its log, including files and rows that the eraser had not seen."""
        for path in self.list_erased():
            with lock_log(path):
                tombstone = extract_tombstone(_read_content(path))
                for file in LogFiles(path).list_files():
                    content = _read_content(file)
                    if content != extract_tombstone(content):
                        write_atomically(file, tombstone)

    def list_outdated(self, blob_ids: Mapping[str, str]) -> list[str]:
        """Return the names of the remote files that changed since the last merge."""
        known = {path: version.blob_id for path, version in self._stored.items()}
        return [name for name, blob_id in blob_ids.items() if known.get(self.directory / name) != blob_id]

    def merge(self, changed: Mapping[str, bytes], existing: Iterable[str]) -> None:
        """Merge the `changed` remote files, and delete local files that are no longer in `existing`."""
        for name, remote in changed.items():
            with lock_log(self.directory / name):
                self._merge_file(self.directory / name, remote)
                self.mark_stored({name: remote})
        for path in self._stored.keys() - {self.directory / name for name in existing}:
            with lock_log(path):
                # A log with new rows is in use, and is stored again whole.
                if self.is_stored(path):
                    path.unlink(missing_ok=True)
                del self._stored[path]

    def _merge_file(self, path: Path, remote: bytes) -> None:
        """Adopt the `remote` content unless the local file extends it. Unsent rows move to the next file."""
        local = _read_content(path)
        if local == remote:
            return
        if extract_tombstone(remote):
            write_atomically(path, remote)
            return
        stored_size = self._stored.get(path, _Version()).size
        is_local_ahead = local.startswith(remote) and len(remote) >= stored_size
        if is_local_ahead or extract_tombstone(local):
            return
        new_rows = local[stored_size:]
        if new_rows and not remote.startswith(local):
            header = local.splitlines(keepends=True)[0] if stored_size else b""
            # After a restart all our rows look new. Sending them all again would bring back what the owner edited out.
            unsent = remove_shared_rows(remote, header + new_rows)
            if unsent:
                write_atomically(LogFiles(path).get_next(), unsent)
        write_atomically(path, remote)
