"""Readers of older stored formats: `v1` log rows, version 1 study files, and logs without a design."""

from collections import defaultdict
from collections.abc import Iterable
from hashlib import sha256
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from bnf.study.records import Record

_V1_DESIGN_DEFAULTS = {
    "writing": {"adjustable": ["seed", "diversity", "genre", "length"], "length": "medium", "least_sentences": 1},
    "logged_parameters": [],
}
"""The behaviour of a version 1 study file, expressed in the keys of version 2."""


def unescape_v1_cell(cell: str) -> str:
    """Decode a cell of a `v1` log row, in which every leading apostrophe is an escape character."""
    return cell.removeprefix("'")


def add_v1_defaults(keys: Any) -> Any:
    """Add the version 1 defaults to the unvalidated `keys` of a study file, if its `version` is 1."""
    return _V1_DESIGN_DEFAULTS | keys if isinstance(keys, dict) and keys.get("version") == 1 else keys


def infer_design_id(record: "Record") -> str:
    """Derive a design id from the questions, conditions and prompts of `record`, or "" if it has no ratings.

    Logs up to release 0.2.0 record no design, so these are all that identifies one.
    """
    questions = {tuple(event.details["ratings"]) for event in record.get_events("ratings")}
    if not questions:
        return ""
    conditions = {trial.condition for trial in record.trials}
    prompts = [(trial.task, trial.title) for trial in record.trials]
    description = repr([sorted(questions), sorted(conditions), sorted(prompts)])
    return "v1-" + sha256(description.encode(errors="replace")).hexdigest()[:8]


def map_inferred_design_ids(records: Iterable["Record"]) -> dict[str, str]:
    """Map each inferred design id to the fingerprint that later participants of the same version 1 file recorded.

    An id that matches several fingerprints is omitted.
    """
    fingerprints = defaultdict(set)
    for record in records:
        if record.design and record.design.version == 1 and record.get_events("ratings"):
            fingerprints[infer_design_id(record)].add(record.design.fingerprint)
    return {design_id: matches.pop() for design_id, matches in fingerprints.items() if len(matches) == 1}
