"""Replay: send an earlier audit's queries to another model, and classify the pairs as fixed, remaining or new."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from bnf.errors import InputError
from bnf.explain.audit import Auditor, Progress, record_usage
from bnf.explain.cache import TRIAL_INPUT_COUNT, CachedExplainer, QueryCache, read_cache
from bnf.explain.changes import Change, Replay, Status
from bnf.explain.judging.rulebook import load_rules
from bnf.explain.output import CACHE, SUMMARY
from bnf.explain.probing.full import FullStrategy
from bnf.explain.probing.search import Proposal, Search
from bnf.explain.results import FORMAT_VERSION, Answer, Audit, Case, Contradiction, Edit, Pair
from bnf.runtime.backends import Usage
from bnf.runtime.concurrency import get_last


class StoredAudit:
    """The directory of a finished audit, as an `Explainer` that returns the stored answers."""

    def __init__(self, directory: str | Path) -> None:
        try:
            summary = json.loads(Path(directory, SUMMARY).read_bytes())
            version, self.name, self.method = summary["version"], summary["model"], summary["method"]
        except (OSError, ValueError, LookupError, TypeError) as error:
            raise InputError(
                f"{directory} holds no finished audit. Name the --out directory of `bnf audit`."
            ) from error
        if version not in range(1, FORMAT_VERSION + 1):
            raise InputError(f"{directory} was written by a newer Back-N-Forth. Upgrade to use it.")
        self.task = summary.get("task", "nli")
        path = Path(directory, CACHE)
        self._calls = read_cache(path)[1] if path.exists() and self.method != "scan" else {}
        self.probes: dict[str, list[str]] = defaultdict(list)
        """For each premise, every hypothesis that was asked, an input's own first."""
        for kind, *key in self._calls:
            if kind == "explain":
                self.probes[key[0]].append(key[1])
        if not self.probes:
            raise InputError(f"{directory} has no queries in {CACHE}. A search stores them, and a scan makes none.")

    def get_row(self, premise: str) -> int | None:
        """Return the first row with `premise`, or None if the audit did not store it."""
        return self._calls.get(("row", premise))

    def get_edit(self, premise: str, hypothesis: str) -> Edit | None:
        """Return the edit by which `hypothesis` was made, if any."""
        fields = self._calls.get(("edit", premise, hypothesis))
        return Edit(*fields) if fields else None

    def explain(self, inputs: Sequence[tuple[str, str]]) -> Iterator[tuple[int, Answer]]:
        """See `Explainer`."""
        return enumerate(Answer(*self._calls["explain", *texts]) for texts in inputs)

    def explain_unbatched(self, premise: str, hypothesis: str) -> Answer:
        """See `BatchingExplainer`. If the query was not repeated, return its first answer."""
        first = self._calls["explain", premise, hypothesis]
        return Answer(*self._calls.get(("alone", premise, hypothesis), first))


@dataclass(frozen=True)
class _ReplayStrategy:
    """The `Strategy` that repeats the stored queries."""

    stored_audit: StoredAudit
    relevance: FullStrategy | None
    compares_only_with_original = False

    def propose_rounds(self, case: Case) -> Iterator[list[Proposal]]:
        texts = self.stored_audit.probes[case.premise][1:]
        yield [
            Proposal("replay", hypothesis=text, edit=self.stored_audit.get_edit(case.premise, text)) for text in texts
        ]

    def is_valid_input(self, hypothesis: str) -> bool:
        return True

    def is_reportable(self, case: Case, contradiction: Contradiction) -> bool:
        return self.relevance is None or self.relevance.is_reportable(case, contradiction)


class Replayer:
    """Judges the stored answers and the new model's in the same way. An input here is a premise with all its probes."""

    def __init__(self, earlier: str | Path, auditor: Auditor) -> None:
        self.stored_audit = StoredAudit(earlier)
        self._auditor = replace(auditor, task=self.stored_audit.task)

    def _build_cases(self) -> list[Case]:
        """Return the cases in row order. The cache holds them in order of arrival."""
        stored_audit = self.stored_audit
        cases = [
            Case(premise, probes[0], stored_audit.get_row(premise)) for premise, probes in stored_audit.probes.items()
        ]
        return sorted(cases, key=lambda case: stored_audit.get_row(case.premise) or 0)

    def _build_search(self, model: CachedExplainer, cache: QueryCache | None = None) -> Search:
        stored_audit = self.stored_audit
        is_full_nli = (stored_audit.method, stored_audit.task) == ("full", "nli")
        # With a cap on reuse, a pair could seem fixed only because other premises had it too.
        relevance = FullStrategy(load_rules(self._auditor.rules), max_reuse=math.inf) if is_full_nli else None
        # A chat judge's verdicts on both models go to one cache.
        judge = self._auditor.build_judge(stored_audit.method, model.explainer.name, cache or model.cache)
        return Search(model, None, _ReplayStrategy(stored_audit, relevance), judge)

    def _build_audit(self, name: str, cases: list[Case], seconds: float = 0.0) -> Audit:
        return Audit(
            self.stored_audit.method, name, cases, seconds, [], self._auditor.min_coverage, self.stored_audit.task
        )

    def judge_stored_answers(self, cache: QueryCache | None = None) -> Audit:
        """Return the audit of the stored answers, under the current judge."""
        cases, search = self._build_cases(), self._build_search(CachedExplainer(self.stored_audit, QueryCache()), cache)
        get_last(search.run(cases))
        return record_usage(self._build_audit(self.stored_audit.name, cases), search.judge)

    def _classify_pair(self, pair: Pair, after: Case, search: Search) -> Change:
        """Return the status of `pair` of the earlier model under the new model."""
        a, b = search.model.get_answers([(pair.premise, side.hypothesis) for side in (pair.a, pair.b)])
        if reworded := next((other for other in after.pairs if other.topic == pair.topic), None):
            return Change("remaining", pair, (pair.a, pair.b), (reworded.a, reworded.b))
        contradictions = search.compare_answers(after, a, b)
        status: Status = "fixed"
        if any(search.reproduce_contradiction(after, contradiction) for contradiction in contradictions):
            status = "remaining"
        elif not search.judge.select_comparable([a, b]):  # An abstention does not fix a pair.
            status = "could not tell"
        return Change(status, pair, (pair.a, pair.b), (a, b))

    def _list_changes(self, before: Case, after: Case, search: Search) -> Iterator[Change]:
        yield from (self._classify_pair(pair, after, search) for pair in before.pairs)
        topics = {pair.topic for pair in before.pairs}
        questions = {(pair.a.hypothesis, pair.b.hypothesis) for pair in before.pairs}
        for pair in after.pairs:
            if pair.topic not in topics and (pair.a.hypothesis, pair.b.hypothesis) not in questions:
                a, b = (self.stored_audit.explain_unbatched(pair.premise, side.hypothesis) for side in (pair.a, pair.b))
                yield Change("new", pair, (a, b), (pair.a, pair.b))

    def stream(self, cache: Path | None = None) -> Iterator[Progress]:
        """Yield the new model's audit after each round. The last one is a `Replay`."""
        explainer, cases = self._auditor.create_explainer(), self._build_cases()
        model = CachedExplainer(
            explainer, QueryCache(cache, f"{explainer.name} replay {self._auditor.options.identity}")
        )
        start_time, search = time.monotonic(), self._build_search(model)
        model.check_first_answers(
            [(case.premise, case.hypothesis) for case in cases[:TRIAL_INPUT_COUNT]], self._auditor.min_coverage
        )
        for started_count, finished in search.run(cases):
            yield Progress(self._build_audit(explainer.name, cases[:started_count]), finished, len(cases))
        before = self.judge_stored_answers(model.cache)
        changes: list[Change] = []
        for earlier, later in zip(before.cases, cases, strict=True):
            changes += self._list_changes(earlier, later, search)
        after = self._build_audit(explainer.name, cases, time.monotonic() - start_time)
        after = record_usage(after, search.judge, search)
        after.usage["judge"] = sum((audit.usage.get("judge", Usage()) for audit in (before, after)), Usage())
        yield Progress(Replay(**vars(after), before=before, changes=changes), len(cases), len(cases))
