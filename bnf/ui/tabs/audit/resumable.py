"""A search on the page, which can be cancelled and resumed without repeating a query."""

import secrets
import threading
from collections import OrderedDict
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

from bnf import limits
from bnf.errors import InputError
from bnf.explain.cache import CacheKey
from bnf.explain.data import infer_task
from bnf.explain.results import Audit, Method, Pair
from bnf.files.tables import Table
from bnf.text.language import is_english

if TYPE_CHECKING:
    from bnf.explain.audit import Auditor, Progress

MAX_RETAINED_ROWS = 4_000
"""Of all searches together. A row's queries and answers take some tens of kilobytes."""


class ResumableSearch:
    """One visitor's inputs and the cache of their queries. Neither is ever written to the disk.

    Attributes:
        source: Where many inputs came from, such as a file's name. None for an input that was typed.
        ticket: The secret token with which its page can resume it.
    """

    def __init__(self, table: Table, method: Method, source: str | None = None, *, is_scan: bool = False) -> None:
        self.table, self.method, self.source = table, method, source
        self._is_scan = is_scan
        self.ticket = secrets.token_urlsafe()
        self._cache: dict[CacheKey, Any] = {}
        self._progress: Progress | None = None
        self._round_count = 0
        self._displayed_pairs: dict[tuple[str, str, bool], Pair] = {}
        self._lock = threading.Lock()

    @cached_property
    def inputs(self) -> list[dict[str, str]]:
        """The premise and hypothesis of each row. A file that is scanned may have no hypotheses."""
        return self.table.rows.filter(["premise", "hypothesis"]).to_dict("records")

    @cached_property
    def non_english_count(self) -> int:
        """How many rows have a text that is not English."""
        count = 0
        for row in self.inputs:
            texts = [text[: limits.MAX_SENTENCE_LENGTH] for text in row.values() if text.strip()]
            count += not all(map(is_english, texts))
        return count

    @property
    def audit(self) -> Audit:
        """The audit after the latest round."""
        if self._progress is None:
            raise InputError("That search has no result yet.")
        return self._progress.audit

    def list_pairs(self, audit: Audit) -> list[Pair]:
        """Return one pair for each contradiction in `audit`, in order of first appearance, echoes last.

        `Audit.pairs` switches to another row's wording when an earlier row finds the same contradiction. Here the first
        wording stays, so that a card keeps its text, its `Pair.id` and its mark.
        """
        current_pairs = {pair for case in audit.cases for pair in case.pairs}
        keys = set()
        for pair in audit.pairs:
            key = (pair.premise, pair.topic, pair.echoed)
            keys.add(key)
            if self._displayed_pairs.get(key) not in current_pairs:
                self._displayed_pairs[key] = pair
        pairs = [pair for key, pair in self._displayed_pairs.items() if key in keys]
        return sorted(pairs, key=lambda pair: pair.echoed)

    def run(self, auditor: "Auditor") -> Iterator["Progress"]:
        """Yield the audit after each round, beginning where the last run stopped."""
        if self._is_scan:  # An uploaded file may hold an assistant's answers to questions.
            auditor = replace(auditor, task=infer_task(self.table, None))
        with self._lock:  # A run that was just stopped may still be finishing a call of the model.
            if self._progress:
                yield self._progress
            rounds = auditor.stream(
                self.table, self.method, scan=self._is_scan, max_rows=limits.MAX_PAGE_AUDIT_ROWS, cache=self._cache
            )
            for number, progress in enumerate(rounds, 1):
                if number > self._round_count:  # The earlier rounds are only replayed from the cache.
                    self._progress, self._round_count = progress, number
                yield self._progress or progress


class RecentSearches:
    """An LRU cache of searches, by ticket."""

    def __init__(self) -> None:
        self._searches: OrderedDict[str, ResumableSearch] = OrderedDict()
        self._lock = threading.Lock()

    def _count_rows(self) -> int:
        return sum(len(search.inputs) for search in self._searches.values())

    def add_search(self, search: ResumableSearch) -> None:
        """Add `search`, and evict the oldest until at most `MAX_RETAINED_ROWS` rows remain."""
        with self._lock:
            self._searches[search.ticket] = search
            self._searches.move_to_end(search.ticket)
            while self._count_rows() > MAX_RETAINED_ROWS:
                self._searches.popitem(last=False)

    def get_search(self, ticket: str) -> ResumableSearch:
        """Return the search with `ticket`, or raise `InputError`."""
        search = self._searches.get(ticket)
        if search is None:
            raise InputError("The server no longer has that search. Please start it again.")
        return search
