"""The cache of an audit's model calls, which avoids duplicate queries and lets an interrupted audit resume."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import astuple
from hashlib import sha256
from pathlib import Path
from typing import Any

from bnf.errors import InputError
from bnf.explain.models.explainers import BatchingExplainer, Explainer
from bnf.explain.results import Answer, Case, Edit
from bnf.files.output import write_atomically

FORMAT_VERSION = 1
CacheKey = tuple[Any, ...]
CacheStore = Path | dict[CacheKey, Any] | None
TRIAL_INPUT_COUNT = 8
"""The number of inputs whose answers are checked before the budget is spent."""
QUOTED_CHARACTERS = 500
TextPairs = Sequence[tuple[str, str]]


def read_cache(path: Path) -> tuple[dict[str, Any] | None, dict[CacheKey, Any]]:
    """Return the header, or None for an empty file, and the value of each call by key, in the order of the calls."""
    records = []
    for line in path.read_bytes().splitlines():
        with suppress(ValueError):  # An interruption truncated the line, so that call is repeated.
            records.append(json.loads(line))
    if not records:
        return None, {}
    header, *calls = records
    if not isinstance(header, dict) or header.get("version") != FORMAT_VERSION:
        raise InputError(f"{path} is no query cache that this version can read. Upgrade, or move the file away.")
    try:
        return header, {tuple(key): value for key, value in calls}
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{path} has a line that is not a query. Rename or delete the file to restart the audit."
        ) from error


class QueryCache:
    """Memoizes model calls in memory, in the dictionary `store`, or in the JSONL file at the path `store`.

    The file has a header, then one `[key, value]` a line. It is created with the first answer, and is append-only.
    """

    def __init__(self, store: CacheStore = None, identity: str = "") -> None:
        self.path = store if isinstance(store, Path) else None
        self._header = {"version": FORMAT_VERSION, "identity": sha256(identity.encode()).hexdigest()}
        self._values: dict[CacheKey, Any] = store if isinstance(store, dict) else {}
        self._has_header = False
        self._has_truncated_line = False
        if self.path is not None and self.path.exists():
            self._load(self.path)

    def _load(self, path: Path) -> None:
        header, self._values = read_cache(path)
        if header is None:
            return
        if header != self._header:
            raise InputError(
                f"{path} is from an audit of another model or prompt. Move it away, or choose another directory."
            )
        self._has_header, self._has_truncated_line = True, not path.read_bytes().endswith(b"\n")

    def _append_entry(self, key: CacheKey, value: Any) -> None:
        self._values[key] = value
        if self.path is None:
            return
        if not self._has_header:
            write_atomically(self.path, f"{json.dumps(self._header)}\n".encode())
            self._has_header = True
        with self.path.open("a", encoding="utf-8", newline="") as file:
            if self._has_truncated_line:
                file.write("\n")
            file.write(f"{json.dumps([key, value])}\n")
        self._has_truncated_line = False

    def get_or_compute(
        self, kind: str, keys: Sequence[CacheKey], compute: Callable[[list[Any]], Iterable[tuple[int, Any]]]
    ) -> list[Any]:
        """Return the value for each key. `compute` gets the missing keys, and yields each one's index and value."""
        missing = [key for key in dict.fromkeys(keys) if (kind, *key) not in self._values]
        if missing:
            for index, value in compute(missing):
                self._append_entry((kind, *missing[index]), value)
        return [self._values[kind, *key] for key in keys]


class UnusableAnswersError(InputError):
    """The model's first answers could not be read, so the audit stopped early."""


class CachedExplainer:
    """Step 4 of the paper: queries the audited model through a cache.

    The explanation of a reverse hypothesis is the reverse explanation.
    """

    def __init__(self, explainer: Explainer, cache: QueryCache) -> None:
        self.explainer, self.cache = explainer, cache
        self._unbatched_inputs: set[tuple[str, str]] = set()

    @property
    def confirmations(self) -> int:
        """The number of inputs that have been queried again, unbatched."""
        return len(self._unbatched_inputs)

    def get_answers(self, inputs: TextPairs) -> list[Answer]:
        """Return the answer for each (premise, hypothesis)."""

        def query_explainer(missing: TextPairs) -> Iterator[tuple[int, tuple[object, ...]]]:
            return ((index, astuple(answer)) for index, answer in self.explainer.explain(missing))

        return [Answer(*fields) for fields in self.cache.get_or_compute("explain", inputs, query_explainer)]

    def get_unbatched_answer(self, premise: str, answer: Answer) -> Answer:
        """Return the unbatched answer to the input of `answer`. A function's first answer is already unbatched."""
        explainer, key = self.explainer, (premise, answer.hypothesis)
        if not isinstance(explainer, BatchingExplainer):
            return answer
        self._unbatched_inputs.add(key)
        [fields] = self.cache.get_or_compute(
            "alone", [key], lambda _: [(0, astuple(explainer.explain_unbatched(*key)))]
        )
        return Answer(*fields)

    def record_rows(self, cases: Sequence[Case]) -> None:
        """Store the first row of each premise, so that a replay can name it."""
        rows = {(case.premise,): case.row for case in reversed(cases)}
        self.cache.get_or_compute("row", list(rows), lambda missing: enumerate(rows[key] for key in missing))

    def record_edits(self, edits: Mapping[tuple[str, str], Edit]) -> None:
        """Store the edit behind each (premise, hypothesis), so that a replay compares the same answers."""
        self.cache.get_or_compute(
            "edit", list(edits), lambda missing: enumerate(astuple(edits[key]) for key in missing)
        )

    def check_first_answers(self, inputs: TextPairs, min_parsed_fraction: float) -> None:
        """Query the first inputs. Raise `UnusableAnswersError` if less than `min_parsed_fraction` can be parsed."""
        answers = self.get_answers(inputs[:TRIAL_INPUT_COUNT])
        unusable = [answer for answer in answers if not answer.parsed]
        usable_count = len(answers) - len(unusable)
        if usable_count and usable_count >= min_parsed_fraction * len(answers):
            return
        raise UnusableAnswersError(
            f"Only {usable_count} of the model's first {len(answers)} answers could be used, so the audit stopped "
            f"early. To “{unusable[0].hypothesis}” it replied: “{unusable[0].explanation[:QUOTED_CHARACTERS]}”. "
            "The model needs another prompt, an answer pattern or a higher token limit."
        )
