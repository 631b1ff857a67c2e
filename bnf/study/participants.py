"""The participant logs in a study directory: lookup, locking, cached reading, erasure, and the pinned writer."""

import json
import re
from collections import defaultdict
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path
from typing import Literal

from bnf.errors import InputError, ModelError
from bnf.study.log import CsvLog, lock_log
from bnf.study.records import STEPS, Record
from bnf.study.store import Store

FIELDS = ("participant", "event", "trial", "condition", "details")
DIGEST_LENGTH = 24
"""The number of hexadecimal digits in a hash. At 96 bits, a collision between participants is negligible."""


def hash_text(text: str) -> str:
    """Return a truncated SHA-256 hex digest of `text`, which is safe in a file name."""
    return sha256(text.encode(errors="replace")).hexdigest()[:DIGEST_LENGTH]


def _get_log(directory: Path, name: str) -> CsvLog:
    """Return the participant log whose first file is `{name}.csv`."""
    return CsvLog(directory / f"{name}.csv", FIELDS)


def get_participant_log(directory: Path, participant: str) -> CsvLog:
    """Return the log of `participant`. The id is untrusted input, so the file is named by its hash."""
    return _get_log(directory, hash_text(participant))


def lock_participant(directory: Path, participant: str) -> AbstractContextManager[None]:
    """Return the lock that makes reading a participant's record and appending to it atomic."""
    return lock_log(directory / f"{hash_text(participant)}-record")


def get_study_directory(store: Store, name: str) -> Path:
    """Return the directory that contains the logs of the study `name`."""
    return store.folder / "studies" / name


def _group_log_files(directory: Path, problems: list[str]) -> dict[str, list[Path]]:
    """Group the CSV files in `directory` by log name. Other CSV files are reported in `problems`."""
    files = defaultdict(list)
    for path in sorted(directory.glob("*.csv")):
        if match := re.match(f"[0-9a-f]{{{DIGEST_LENGTH}}}", path.name):
            files[match[0]].append(path)
        else:
            problems.append(f"{path.name} is not named as a participant's log is.")
    return files


def read_records(directory: Path, problems: list[str] | None = None) -> list[Record]:
    """Return one record per participant. An unreadable log is skipped and reported in `problems`."""
    problems = [] if problems is None else problems
    records = []
    for name in _group_log_files(directory, problems):
        try:
            records.append(Record.read(_get_log(directory, name), problems))
        except InputError as error:
            problems.append(str(error))
    return [record for record in records if record.events]


def erase_participant(store: Store, study: str, participant: str, reason: Literal["withdrew", "deleted"]) -> None:
    """Replace the participant's log with a tombstone row that has no id or text. The caller syncs `store`."""
    directory = get_study_directory(store, study)
    log = get_participant_log(directory, participant)
    if not log.list_files():
        raise InputError(f"The study {study} has no participant “{participant}”.")
    with lock_participant(directory, participant):
        details = {"reason": reason}
        with suppress(InputError):  # An unreadable log is erased too.
            record = Record.read(log)
            # Erasing a record again keeps the first reason.
            details = {"reason": record.get_latest("reason", reason), "role": record.get_latest("role")}
        files = log.erase({"details": json.dumps(details)})
    for path in files:
        store.mark_changed(path, erased=True)


def verify_writer(store: Store, study_name: str, name: str, version: str) -> None:
    """Raise `ModelError` if the study's logs have text from a writer with another `version`.

    A study keeps one writer, so that its conditions differ only in the check. Events of releases before 0.4.0
    name no writer, and pin none.
    """
    for record in read_records(get_study_directory(store, study_name), problems=[]):
        for event in record.get_events("generation"):
            logged_name, logged_version = event.details.get("writer"), event.details.get("weights")
            if logged_name and logged_version != version:
                raise ModelError(
                    f"The study '{study_name}' began with the writer {_format_writer(logged_name, logged_version)}, "
                    f"not {_format_writer(name, version)}. Serve it with that writer, or give it a new name."
                )


def _format_writer(name: str, version: str | None) -> str:
    return f"'{name}'" if name == version else f"'{name}' (weights {version})"


def _summarize_record(record: Record) -> Record:
    """Drop the drafts and editing events, which are most of a log. The last event stays for its timestamp."""
    events = [event for event in record.events[:-1] if event.name in STEPS] + record.events[-1:]
    summary = []
    for event in events:
        details = {name: value for name, value in event.details.items() if name != "draft"}
        summary.append(replace(event, details=details))
    return Record(summary)


def _get_file_signature(path: Path) -> tuple[str, int, int]:
    """Return a cache key that changes whenever the file at `path` does."""
    status = path.stat()
    return path.name, status.st_size, status.st_mtime_ns


class RecordCache:
    """A cache of the summarized records in a directory. A log is read again only when its files change."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._records: dict[object, Record] = {}

    def list_records(self) -> list[Record]:
        """Return the records of all consented participants, skipping erased and unreadable logs."""
        records: dict[object, Record] = {}
        for name, files in _group_log_files(self._directory, problems=[]).items():
            with suppress(InputError, FileNotFoundError):
                signature = tuple(map(_get_file_signature, files))
                log = _get_log(self._directory, name)
                records[signature] = self._records.get(signature) or _summarize_record(Record.read(log))
        self._records = records
        return [record for record in records.values() if record.consent]
