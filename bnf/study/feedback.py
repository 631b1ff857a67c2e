"""The feedback log: ratings with what was shown, marks of pairs, and decisions on flagged words."""

import json
import secrets
import sys
import threading
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, Field, ValidationError

from bnf import limits
from bnf.errors import InputError
from bnf.study.log import CsvLog, LogError, Row
from bnf.study.store import HubStore, Store

TABS = ("audit", "title", "story", "image")
"""The tabs that the HTTP endpoint accepts. A rating from the page supplies its own tab name."""
MAX_CACHED_RESULTS = 5_000
"""The number of most recent HTTP results that can still be rated by `result_id`."""
SYNC_TIMEOUT_SECONDS = 3
"""How long a rating request waits for the upload to durable storage."""
FIELDS = ("tab", "rating", "comment", "mark", "result_id", "shown")
WORD_KEPT, FIX_ACCEPTED = WORD_MARKS = ("word kept", "fix accepted")


class WordDecision(BaseModel):
    """A person's answer about the flagged word at `text[start:end]`. The other words of `text` are not judged."""

    version: Literal[1] = 1
    text: str = Field(max_length=limits.MAX_SENTENCE_LENGTH)
    start: int = Field(ge=0)
    end: int
    replacement: str | None = Field(None, max_length=limits.MAX_KEPT_WORD_LENGTH)
    """The accepted suggestion, or None if the word was kept."""

    @property
    def corrected(self) -> str:
        """`text` with this decision applied."""
        if self.replacement is None:
            return self.text
        return self.text[: self.start] + self.replacement + self.text[self.end :]


def read_feedback(directory: Path, problems: list[str] | None = None) -> list[Row]:
    """Return the deduplicated rows of all feedback files in `directory`, oldest first.

    An unreadable file or row is skipped, and reported in `problems`, or on standard error if that is None.
    """
    skipped = [] if problems is None else problems
    rows = CsvLog(directory / "feedback.csv", FIELDS).read(skipped, strict=False)
    if problems is None:
        sys.stderr.writelines(f"Left out: {problem}\n" for problem in skipped)
    return rows


def _select_last_per_result(rows: Sequence[Row], column: str) -> list[Row]:
    """Return the last row per `result_id` among those with a value in `column`. Rows without one are all kept."""
    by_result = {row["result_id"] or row["id"]: row for row in rows if row[column]}
    return list(by_result.values())


def final_marks(rows: Sequence[Row]) -> list[str]:
    """Return each person's last mark of each pair."""
    return [row["mark"] for row in _select_last_per_result(rows, "mark") if row["mark"] not in WORD_MARKS]


def read_word_decisions(directory: Path) -> list[WordDecision]:
    """Return each person's last decision on each flagged word in the feedback files of `directory`."""
    decisions = []
    for row in _select_last_per_result(read_feedback(directory), "mark"):
        try:
            if row["mark"] in WORD_MARKS:
                decisions.append(WordDecision.model_validate_json(row["shown"]))
        except ValidationError:
            print(f"Left out: the word decision in row {row['id']} is unreadable.", file=sys.stderr)
    return decisions


def final_ratings(rows: Sequence[Row]) -> list[Row]:
    """Return each person's last rating of each result."""
    return _select_last_per_result(rows, "rating")


def _dump_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _hash_values(*values: Any) -> str:
    return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:32]


def _build_rating_row(tab: str, rating: object, comment: str | None) -> dict[str, object]:
    if isinstance(rating, bool) or rating not in (1, 2, 3, 4, 5):
        raise InputError("Choose a rating from 1 to 5.")
    return {"tab": tab, "rating": int(rating), "comment": limits.validate_comment(comment)}


class Feedback:
    """The feedback log. A result is written to disk only when it is rated."""

    def __init__(self, store: Store) -> None:
        # A file is uploaded whole each time, so each start of a Space begins a new one.
        name = f"feedback-{secrets.token_hex(4)}.csv" if isinstance(store, HubStore) else "feedback.csv"
        self.store, self.log = store, CsvLog(store.folder / name, FIELDS)
        self._cached_results: OrderedDict[str, tuple[str, str]] = OrderedDict()
        self._lock = threading.Lock()

    def cache_result(self, tab: str, shown: Any) -> str:
        """Cache a result that was sent over HTTP, and return the `result_id` by which `rate` finds it."""
        result_id = f"s{secrets.token_hex(12)}"
        with self._lock:
            self._cached_results[result_id] = tab, _dump_json(shown)
            if len(self._cached_results) > MAX_CACHED_RESULTS:
                self._cached_results.popitem(last=False)
        return result_id

    def _save(self, row: dict[str, object]) -> bool:
        """Append `row`, and return whether it is in durable storage. If not, the upload is retried later."""
        if not self.store.durable:
            raise LogError("This Space has nowhere to keep feedback, so nothing was saved.")
        self.log.append(row)
        self.store.mark_changed(self.log.path)
        return self.store.sync([self.log.path], timeout=SYNC_TIMEOUT_SECONDS)

    def rate(self, tab: str, rating: object, comment: str | None = "", result_id: str | None = None) -> bool:
        """Store a rating, with the cached result named by `result_id`. Return whether it is in durable storage."""
        if tab not in TABS:
            raise InputError(f"The tab must be one of {', '.join(TABS)}.")
        row = _build_rating_row(tab, rating, comment)
        if result_id in (None, ""):
            return self._save(row)
        cached_tab, shown = self._cached_results.get(str(result_id), (None, ""))
        if cached_tab != tab:
            raise InputError("That result is not one that this tab showed lately. Run it again, then send the rating.")
        return self._save(row | {"result_id": result_id, "shown": shown})

    def rate_shown(
        self, tab: str, rating: object, comment: str | None, shown: Any, page: str | None, stream_id: str | None = None
    ) -> bool:
        """Store a rating with the result `shown` on a page. Return whether it is in durable storage.

        `page` is the open page's random id. A page that got no answer sends the same again, and since that gets the
        same row id, it is read once, at its latest time. `stream_id` identifies a result that was still streaming
        when it was first rated, so that ratings of its successive states share one `result_id`.
        """
        row = _build_rating_row(tab, rating, comment)
        if shown is not None:
            row |= {"result_id": f"s{_hash_values(page, tab, stream_id or shown)}", "shown": _dump_json(shown)}
        if page:
            row["id"] = f"r{_hash_values(page, row)}"
        return self._save(row)

    def record_decision(self, tab: str, decision: WordDecision, page: str) -> bool:
        """Store a kept word or an accepted fix from the open page with the random id `page`. Returns as `rate` does."""
        if not decision.start < decision.end <= len(decision.text):
            raise InputError("The word's `start` and `end` must lie within `text`.")
        result_id = f"w{_hash_values(page, decision.text, decision.start)}"
        mark = WORD_KEPT if decision.replacement is None else FIX_ACCEPTED
        return self._save({"tab": tab, "mark": mark, "result_id": result_id, "shown": decision.model_dump_json()})

    def mark_pair(self, pair: dict[str, Any], *, true: bool, judge: str | None = None) -> bool:
        """Store that a pair of explanations is a true or a false inconsistency. Returns as `rate` does.

        `judge` is a random id of the person. Only a hash of it with the pair is stored, which ties a change of mind
        to the earlier mark and to nothing else.
        """
        mark = "true inconsistency" if true else "false inconsistency"
        result_id = f"m{_hash_values(judge, pair.get('pair_id', pair))}" if judge else ""
        return self._save({"tab": "audit", "mark": mark, "result_id": result_id, "shown": _dump_json(pair)})
