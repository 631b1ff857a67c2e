"""Audit a model's explanations: search for contradictions, or scan the explanations that a file already holds."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, get_args

from bnf import limits
from bnf.errors import InputError
from bnf.explain.cache import TRIAL_INPUT_COUNT, CachedExplainer, CacheStore, QueryCache
from bnf.explain.data import SAMPLE_SIZE, Inputs, build_table, infer_task, is_majority, select_valid_rows
from bnf.explain.judging.chat import ChatComparator
from bnf.explain.judging.embedded import EmbeddedComparator
from bnf.explain.judging.judge import Judge, SemanticJudge, TemplateJudge
from bnf.explain.judging.rulebook import Probes, Rules, load_rules
from bnf.explain.judging.statements import extract_statements
from bnf.explain.models.explainers import HARDENED, ChatExplainer, Explainer, Model, create_explainer
from bnf.explain.models.options import ModelOptions
from bnf.explain.models.reversers import ChatReverser, Examples, FunctionReverser, ReverseFunction, Reverser
from bnf.explain.probing.full import FullStrategy
from bnf.explain.probing.grammar import is_caption
from bnf.explain.probing.guided import GuidedStrategy
from bnf.explain.probing.paper import ExactMatchJudge, PaperStrategy
from bnf.explain.probing.search import Search, Strategy
from bnf.explain.results import MIN_COVERAGE, Audit, Case, Method, Task
from bnf.explain.scan import group_rows, scan_cases
from bnf.files.tables import Table
from bnf.runtime.backends import Backend, load_backend
from bnf.runtime.concurrency import get_last

DEFAULT_BUDGET = 64
TEMPLATES = "templates"
"""The name of the judge that uses only the templates of the rules."""
NO_REVERSER = "borrow_a_row"
"""The reverser's name in a cache's identity when there is none. It is stored data."""
_OWN_EXPLAINER_NAME = re.compile(r" \+ explainer\w* [0-9a-f]+$")
"""Matches the name of an explainer from `bnf train explain`."""


def record_usage(audit: Audit, judge: Judge, search: Search | None = None) -> Audit:
    """Return `audit` with the queries, requests and tokens that `judge` and `search` have used so far."""
    if isinstance(judge, SemanticJudge) and isinstance(chat := judge.comparator, ChatComparator):
        audit = replace(audit, usage={"judge": chat.usage}, unreadable_verdicts=chat.unreadable_count)
    if search is None:
        return audit
    models = {"model": search.model.explainer, "reverser": search.reverser}
    usage = {role: model.usage for role, model in models.items() if isinstance(model, ChatExplainer | ChatReverser)}
    counts = search.model.confirmations, search.reverser_queries
    return replace(audit, usage=usage | audit.usage, confirmations=counts[0], reverser_queries=counts[1])


@dataclass(frozen=True)
class Progress:
    """An audit in progress, with the counts of its `finished` and `total` inputs."""

    audit: Audit
    """Of the inputs started so far."""
    finished: int
    total: int


@dataclass(frozen=True)
class Auditor:
    """The configuration of an audit. The function `audit` documents the fields."""

    model: Model = None
    options: ModelOptions = field(default_factory=ModelOptions)
    rules: str | Path = "esnli"
    budget: int = DEFAULT_BUDGET
    weights: str | Path | None = None
    task: Task = "nli"
    reverser: str | Path | Backend | Reverser | ReverseFunction | None = None
    min_coverage: float = MIN_COVERAGE
    judge: str | Path | Backend | None = None
    stops_at_first_pair: bool = False
    """See `FullStrategy`. The server sets it, since visitors share its processor."""

    def __post_init__(self) -> None:
        load_rules(self.rules)
        if self.budget < 2:
            raise InputError("The budget must be 2 queries or more.")
        if self.task not in get_args(Task):
            raise InputError(f"The task must be one of {', '.join(get_args(Task))}.")

    def _uses_templates(self, model_name: str, cases: list[Case]) -> bool:
        """True for our explainers, for rules with custom claim patterns, and for a long file that templates match."""
        rules = load_rules(self.rules)
        if _OWN_EXPLAINER_NAME.search(model_name) or (rules.claims and rules.claims != load_rules().claims):
            return True
        sample = [answer.explanation for case in cases[:SAMPLE_SIZE] for answer in case.answers][:SAMPLE_SIZE]
        if len(sample) < SAMPLE_SIZE or not self._has_captions(cases):
            return False
        return is_majority(all(one.claim for one in extract_statements(text, rules)) for text in sample)

    def build_judge(self, method: str, model_name: str, cache: QueryCache, scanned: list[Case] | None = None) -> Judge:
        """Return step 5 of `method`, for the model called `model_name` or for the `scanned` cases."""
        rules, judge = load_rules(self.rules), self.judge
        if method not in get_args(Method):
            raise InputError(f"The method must be one of {', '.join(get_args(Method))}.")
        if method == "paper":
            if judge not in (None, TEMPLATES):
                raise InputError("The method “paper” matches word for word, so it takes no judge.")
            return ExactMatchJudge(rules, scanned is not None)
        if judge == TEMPLATES or (judge is None and self._uses_templates(model_name, scanned or [])):
            return TemplateJudge(rules, self.task)
        verifier = EmbeddedComparator(self.weights, rules, self.task)
        if isinstance(judge, str | Path):
            judge = load_backend(str(judge), self.options.to_role_options("judge"))
        return SemanticJudge(ChatComparator(judge, cache, verifier) if judge else verifier, self.task)

    def create_explainer(self) -> Explainer:
        """Return the audited model, with usage counters at zero."""
        return create_explainer(self.model, self.options, self.weights, self.task)

    def _has_captions(self, cases: list[Case]) -> bool:
        nouns = load_rules().swaps
        return self.task == "nli" and is_majority(is_caption(case.premise, nouns) for case in cases[:SAMPLE_SIZE])

    def _select_rules(self, *, has_captions: bool) -> Rules:
        """Return the rules. The word lists of the default rules are removed unless the premises are captions."""
        rules = load_rules(self.rules)
        if has_captions or rules is not load_rules():
            return rules
        return replace(rules, probes=Probes(), swaps={}, opposites={})

    def _build_reverser(self, method: Method, explainer: Explainer, cases: list[Case]) -> Reverser | None:
        """Return `reverser`, or else the shipped one for short NLI premises, or else the audited chat model."""
        reverser = self.reverser
        if reverser is None:
            are_short = all(len(case.premise) <= limits.MAX_INPUT_LENGTH for case in cases)
            if method == "paper" or (self.task == "nli" and are_short):
                from bnf.explain.models.shipped import load_reverser

                return load_reverser(self.weights)
            if not isinstance(explainer, ChatExplainer) or explainer.chat.is_seq2seq:
                return None
            reverser = explainer.chat
        if isinstance(reverser, Reverser):
            return reverser
        if isinstance(reverser, str | Path):
            reverser = load_backend(str(reverser), self.options.to_role_options("reverser"))
        examples = Examples((case.premise, case.hypothesis) for case in cases)
        return (
            ChatReverser(reverser, examples) if isinstance(reverser, Backend) else FunctionReverser(reverser, examples)
        )

    def _scan(self, table: Table, method: Method, store: CacheStore) -> Iterator[Progress]:
        start_time, cases = time.monotonic(), group_rows(table.rows)
        judge = self.build_judge(method, "", QueryCache(store if self.judge else None, "scan"), cases)
        for finished in scan_cases(cases, judge):
            seconds, source = time.monotonic() - start_time, "the file's own explanations"
            partial_audit = Audit("scan", source, cases, seconds, table.problems, self.min_coverage, self.task)
            yield Progress(record_usage(partial_audit, judge), finished, len(cases))

    def _search(self, table: Table, method: Method, store: CacheStore) -> Iterator[Progress]:
        rows = table.rows
        cases = list(map(Case, rows["premise"], rows["hypothesis"], rows.index.tolist()))
        explainer, has_captions = self.create_explainer(), self._has_captions(cases)
        rules = self._select_rules(has_captions=has_captions)
        reverser = self._build_reverser(method, explainer, cases)
        strategy: Strategy = FullStrategy(
            rules, has_captions=has_captions, stops_at_first_pair=self.stops_at_first_pair
        )
        if method == "paper":
            strategy = PaperStrategy(load_rules(self.rules))
        elif self.task == "other":
            strategy = GuidedStrategy(rules, has_reverser=bool(reverser and (self.reverser or rules.aims)))
        cache = QueryCache(
            store, f"{explainer.name} {reverser.name if reverser else NO_REVERSER} {self.options.identity}"
        )
        model, judge = CachedExplainer(explainer, cache), self.build_judge(method, explainer.name, cache)
        start_time = time.monotonic()
        model.check_first_answers(
            [(case.premise, case.hypothesis) for case in cases[:TRIAL_INPUT_COUNT]], self.min_coverage
        )
        search = Search(model, reverser, strategy, judge, self.budget)
        for started_count, finished in search.run(cases):
            seconds = time.monotonic() - start_time
            partial_audit = Audit(
                method, explainer.name, cases[:started_count], seconds, table.problems, self.min_coverage, self.task
            )
            yield Progress(record_usage(partial_audit, judge, search), finished, len(cases))

    def stream(
        self,
        table: Table,
        method: Method = "full",
        *,
        limit: int | None = None,
        scan: bool | None = None,
        max_rows: int = limits.MAX_TABLE_ROWS,
        cache: CacheStore = None,
    ) -> Iterator[Progress]:
        """Yield the audit after each round. By default a table of a model's explanations is scanned, not searched."""
        if scan is None:
            has_only_explanations = "hypothesis" not in table.rows and "explanation" in table.rows
            scan = self.model is None and ("model_explanation" in table.rows or has_only_explanations)
        needs_shipped_model = not scan and (self.model in (None, HARDENED) or method == "paper")
        max_characters = limits.MAX_INPUT_LENGTH if needs_shipped_model else limits.MAX_CONTEXT_LENGTH
        table = select_valid_rows(table, limit, ("premise",) if scan else ("premise", "hypothesis"), max_characters)
        if len(table.rows) + len(table.problems) > max_rows:
            raise InputError(f"Up to {max_rows:,} rows can be audited here. Use `bnf audit` for more.")
        if scan:
            yield from self._scan(table, method, cache)
        else:
            yield from self._search(table, method, cache)

    def run(self, table: Table, method: Method = "full", **options: Any) -> Audit:
        """Return the finished audit. `options` are those of `stream`."""
        return get_last(self.stream(table, method, **options)).audit


def audit(
    inputs: Inputs,
    *,
    method: Method = "full",
    model: Model = None,
    limit: int | None = None,
    budget: int = DEFAULT_BUDGET,
    rules: str | Path = "esnli",
    context: str | None = None,
    variable: str | None = None,
    scan: bool | None = None,
    options: ModelOptions | None = None,
    weights: str | Path | None = None,
    task: Task | None = None,
    reverser: str | Path | ReverseFunction | None = None,
    judge: str | Path | None = None,
) -> Audit:
    """Find explanations that contradict each other.

    Args:
        inputs: A table's path or URL, a data frame, or (premise, hypothesis) pairs.
        method: "paper" for the published search, or "full" for ours.
        model: A Hub id, a directory, an endpoint's URL or a function. By default, the shipped explainer.
        limit: Use only this many rows.
        budget: The maximum number of queries to the audited model for one input, in any role.
        rules: The name of shipped rules, or a TOML file.
        context: The column that stays fixed, if not "premise".
        variable: The column that is varied, if not "hypothesis".
        scan: Compare the table's own explanations and ask no model. By default, if it has a model's explanations.
        options: How to ask a model that is not ours, and how to read its replies.
        weights: A directory written by `bnf train`.
        task: "nli" or "other". By default `infer_task` decides.
        reverser: What writes new inputs: a chat model's Hub id, directory or URL, or a `ReverseFunction`.
        judge: A chat model's Hub id, directory or URL, or "templates". By default, the embedded verifier.

    Returns:
        The pairs and a summary. The absence of pairs is conclusive only if its `outcome` is "nothing found".

    Raises:
        BnfError: The inputs, an option or the model cannot be used.
    """
    table = build_table(inputs, context, variable, limit)
    task = task or infer_task(table, variable)
    auditor = Auditor(model, options or ModelOptions(), rules, budget, weights, task, reverser, judge=judge)
    return auditor.run(table, method, limit=limit, scan=scan)
