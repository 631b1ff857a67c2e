"""The results of an audit."""

import json
from dataclasses import asdict, dataclass, field
from hashlib import sha256
from itertools import chain
from typing import Any, Literal

from bnf.runtime.backends import Usage

Method = Literal["paper", "full"]
Task = Literal["nli", "other"]
"""In natural language inference the varied text is a hypothesis. Elsewhere it is a request or a question."""
Check = Literal["templates", "verifier", "chat judge", "labels", "exact match, unverified"]
Outcome = Literal["found", "only echoes", "nothing found", "could not tell"]
MIN_COVERAGE = 0.5
"""The default fraction of inputs and of replies that must be compared for an audit to be conclusive."""
PAIR_COLUMNS = (
    *("premise", "hypothesis_a", "label_a", "explanation_a", "hypothesis_b", "label_b", "explanation_b"),
    *("clause_a", "clause_b", "echo", "checked_by", "row_a", "row_b", "kind", "edit", "reason", "pair_id"),
)
FORMAT_VERSION = 2
"""Of summary.json. In version 1, a scan's `inputs` were rows, and `queries` left out confirmations and reversals."""
ROLES = ("model", "reverser", "judge")


@dataclass(frozen=True)
class Exchange:
    """One side of a pair as a judge reads it. `question` is empty if it is unknown."""

    question: str
    answer: str


@dataclass(frozen=True)
class Answer:
    """A model's answer to one hypothesis."""

    hypothesis: str
    label: str
    explanation: str
    """The model's whole reply where `parsed` is false."""
    parsed: bool = True


@dataclass(frozen=True)
class Edit:
    """How an invariance probe was derived from the input `source`. Both should get the same answer."""

    source: str
    description: str
    is_exact: bool = True
    """Whether the facts are certainly unchanged. A model's paraphrase may have changed them."""


@dataclass(frozen=True)
class Contradiction:
    """Two answers, and the clause of each that cannot hold together with the other's."""

    a: Answer
    b: Answer
    clause_a: str
    clause_b: str
    topic: str
    """Equal for rewordings of one contradiction."""
    checked_by: Check
    echoed: bool
    """Whether a clause only repeats its hypothesis, which is a real but trivial inconsistency."""
    edit: str = field(default="", kw_only=True)
    """For a changed decision, the description of the edit that turned the first input into the second."""
    reason: str = field(default="", kw_only=True)
    """The reason that a chat judge gave."""

    @property
    def kind(self) -> Literal["contradiction", "changed decision"]:
        """A changed decision is a contradiction between the answers to an input and to an edit of it."""
        return "changed decision" if self.edit else "contradiction"

    def is_duplicate_of(self, other: "Contradiction") -> bool:
        """Return whether both have the same topic, or the same two answers."""
        return self.topic == other.topic or (self.a is other.a and self.b is other.b)

    def to_pair(self, premise: str, rows: tuple[int | None, int | None], *, own: bool, queries: int) -> "Pair":
        """Return the contradiction as a `Pair`, which adds where it was found."""
        return Pair(**vars(self), premise=premise, row_a=rows[0], row_b=rows[1], own=own, queries=queries)


@dataclass(frozen=True)
class Pair(Contradiction):
    """A contradiction between two of the model's explanations for one premise, and where it was found."""

    premise: str
    row_a: int | None
    row_b: int | None
    """Both are lines of the input file. A probe has the row of the input from which it was derived."""
    own: bool
    """Whether one side is the explanation of the input itself."""
    queries: int
    """How many hypotheses the input had been given when the pair was complete."""

    @property
    def id(self) -> str:
        """A hash of the premise and of both sides, in either order. It is equal in every row, run and file."""
        sides = [(self.a, self.clause_a), (self.b, self.clause_b)]
        texts = sorted((answer.hypothesis, answer.label, answer.explanation, clause) for answer, clause in sides)
        # The prefix keeps a spreadsheet from reading the hash as a number.
        return f"p{sha256(json.dumps([self.premise, texts]).encode()).hexdigest()[:16]}"

    def to_dict(self) -> dict[str, Any]:
        """Return a row of pairs.csv."""
        a, b = self.a, self.b
        answers = [a.hypothesis, a.label, a.explanation, b.hypothesis, b.label, b.explanation]
        details = [self.clause_a, self.clause_b, self.echoed, self.checked_by, self.row_a, self.row_b]
        details += [self.kind, self.edit, self.reason, self.id]
        return dict(zip(PAIR_COLUMNS, [self.premise, *answers, *details], strict=True))


@dataclass(frozen=True)
class Attempt:
    """One query and its origin: steps 2 to 4 of the paper."""

    origin: str
    aim: str
    """The adversarial explanation; empty if the hypothesis was made directly."""
    answer: Answer
    target: str = ""
    """The earlier statement that it attacks; empty for an exploration probe."""
    edit: Edit | None = None
    row: int | None = None
    """The row of the file that holds this input, if it is not the case's own."""


@dataclass
class Case:
    """The search for one input, or the scan of one premise."""

    premise: str
    hypothesis: str
    row: int | None = None
    """The input's line in its file, or its position in a list, from 1."""
    attempts: list[Attempt] = field(default_factory=list)
    """The first is the input itself."""
    aims: list[str] = field(default_factory=list)
    pairs: list[Pair] = field(default_factory=list)
    potential_pairs: int = 0
    """Before rewordings are merged."""
    unreproduced: int = 0
    """The number of contradictions that disappeared when each hypothesis was queried unbatched."""
    compared: set[Answer] = field(default_factory=set)
    """The answers that the judge could compare with another."""
    query_count: int = 0
    """The number of queries charged to its budget."""
    confirmed: set[str] = field(default_factory=set)
    """The hypotheses that have been queried again, unbatched."""

    @property
    def edits(self) -> dict[str, Edit]:
        """By edited hypothesis, each edit whose source has been asked too."""
        asked = {answer.hypothesis for answer in self.answers}
        return {one.answer.hypothesis: one.edit for one in self.attempts if one.edit and one.edit.source in asked}

    @property
    def original(self) -> Answer:
        """The answer to the input itself."""
        return self.attempts[0].answer

    @property
    def answers(self) -> list[Answer]:
        """In the order in which they were asked for."""
        return [attempt.answer for attempt in self.attempts]

    @property
    def unechoed_pairs(self) -> list[Pair]:
        """Its pairs that are not echoes."""
        return [pair for pair in self.pairs if not pair.echoed]

    @property
    def has_own_pair(self) -> bool:
        """Whether a pair or an echo involves the explanation of the input itself."""
        return any(pair.own for pair in self.pairs)

    def is_new(self, contradiction: Contradiction) -> bool:
        """Return whether no pair duplicates `contradiction`. An echo does not duplicate one that is no echo."""
        existing = self.pairs if contradiction.echoed else self.unechoed_pairs
        return not any(pair.is_duplicate_of(contradiction) for pair in existing)

    def add_pair(self, pair: Pair) -> None:
        """Add `pair`, which must be new, and remove any echo of it."""
        self.pairs = [*(other for other in self.pairs if not other.is_duplicate_of(pair)), pair]


@dataclass(frozen=True)
class Audit:
    """The result of a search or a scan."""

    method: str
    model: str
    cases: list[Case]
    seconds: float
    problems: list[str] = field(default_factory=list)
    """Rows that could not be searched."""
    min_coverage: float = MIN_COVERAGE
    task: Task = "nli"
    usage: dict[str, Usage] = field(default_factory=dict)
    """The requests and tokens of this run, by role. What a resumed audit had stored costs none."""
    confirmations: int = 0
    """The number of unbatched queries that repeated a pair's hypotheses."""
    reverser_queries: int = 0
    """Queries in which the audited model wrote a probe."""
    unreadable_verdicts: int = 0
    """Comparisons that the verifier decided, because the reply of a chat judge held no verdict."""

    @property
    def pairs(self) -> list[Pair]:
        """Each contradiction once for each premise, however many inputs led to it. Echoes come last."""
        all_pairs = chain.from_iterable(case.pairs for case in self.cases)
        distinct: list[Pair] = []
        seen: set[tuple[str, object]] = set()
        for pair in sorted(all_pairs, key=lambda pair: pair.echoed):
            keys = {(pair.premise, pair.topic), (pair.premise, frozenset((pair.a, pair.b)))}
            if seen.isdisjoint(keys):
                seen |= keys
                distinct.append(pair)
        return distinct

    @property
    def unechoed_pairs(self) -> list[Pair]:
        """The pairs that are not echoes."""
        return [pair for pair in self.pairs if not pair.echoed]

    def _list_replies(self) -> list[tuple[Answer, bool]]:
        """Return each distinct answer of a search, or each row of a scan, and whether it was compared."""
        replies: dict[tuple[str, object], tuple[Answer, bool]] = {}
        for case in self.cases:
            for index, answer in enumerate(case.answers):
                key = (case.premise, index if self.method == "scan" else answer.hypothesis)
                if answer in case.compared or key not in replies:
                    replies[key] = answer, answer in case.compared
        return list(replies.values())

    @property
    def unparseable(self) -> list[Answer]:
        """The answers that could not be used."""
        return [answer for answer, _ in self._list_replies() if not answer.parsed]

    @property
    def inputs_compared(self) -> int:
        """The number of inputs with at least two comparable answers."""
        return sum(bool(case.compared) for case in self.cases)

    @property
    def replies(self) -> int:
        """The number of distinct answers of a search, or of rows of a scan."""
        return len(self._list_replies())

    @property
    def queries(self) -> int:
        """The number of queries to the audited model, in any role. It is 0 for a scan."""
        return 0 if self.method == "scan" else self.replies + self.confirmations + self.reverser_queries

    @property
    def replies_compared(self) -> int:
        """The number of `replies` that were compared with another."""
        return sum(is_compared for _, is_compared in self._list_replies())

    @property
    def coverage(self) -> float:
        """The fraction of inputs or the fraction of replies that was compared, whichever is lower."""
        if not self.replies:
            return 0.0
        return min(self.inputs_compared / len(self.cases), self.replies_compared / self.replies)

    @property
    def is_conclusive(self) -> bool:
        """Whether `coverage` is positive and at least `min_coverage`."""
        return self.coverage > 0 and self.coverage >= self.min_coverage

    @property
    def outcome(self) -> Outcome:
        """The overall result. An inconclusive audit without a pair is "could not tell"."""
        if self.unechoed_pairs:
            return "found"
        if not self.is_conclusive:
            return "could not tell"
        return "only echoes" if self.pairs else "nothing found"

    def gate_failure(self, highest_rate: float, *, count_echoes: bool = False) -> str | None:
        """Return why the rate of inputs with a pair may exceed `highest_rate`, or None if it does not."""
        with_pair_count = sum(bool(case.pairs if count_echoes else case.unechoed_pairs) for case in self.cases)
        rate = with_pair_count / max(1, len(self.cases))
        unit = "premises" if self.method == "scan" else "inputs"
        if rate > highest_rate:
            return f"{rate:.1%} of {unit} have a pair, which is above {highest_rate:.1%}."
        if not self.is_conclusive:
            return f"Could not tell: the coverage is {self.coverage:.1%}, and {self.min_coverage:.0%} is needed."
        # An input that was not compared has not passed, so it must not lower the rate.
        compared_rate = with_pair_count / self.inputs_compared
        if compared_rate > highest_rate:
            return f"Could not tell: of the {unit} that could be compared, {compared_rate:.1%} have a pair."
        return None

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        with_pair_count = sum(bool(case.pairs) for case in self.cases)
        with_unechoed_pair = sum(bool(case.unechoed_pairs) for case in self.cases)
        return {
            "version": FORMAT_VERSION,
            "method": self.method,
            "model": self.model,
            "task": self.task,
            "outcome": self.outcome,
            "coverage": self.coverage,
            "inputs": len(self.cases),
            "inputs_compared": self.inputs_compared,
            "inputs_with_unechoed_pair": with_unechoed_pair,
            "unechoed_rate": with_unechoed_pair / max(1, len(self.cases)),
            "unechoed_pairs": len(self.unechoed_pairs),
            "inputs_with_pair": with_pair_count,
            "rate": with_pair_count / max(1, len(self.cases)),
            "inputs_with_own_pair": sum(case.has_own_pair for case in self.cases),
            "pairs": len(self.pairs),
            "changed_decisions": sum(bool(pair.edit) for pair in self.pairs),
            "unreproduced_pairs": sum(case.unreproduced for case in self.cases),
            "potential_pairs": sum(case.potential_pairs for case in self.cases),
            "globally_distinct_pairs": len({pair.topic for pair in self.pairs}),
            "discarded_inputs": 0 if self.method == "scan" else sum(len(case.attempts) == 1 for case in self.cases),
            "adversarial_explanations": sum(len(case.aims) for case in self.cases),
            "queries": self.queries,
            "confirmations": self.confirmations,
            "reverser_queries": self.reverser_queries,
            "usage": {role: asdict(self.usage.get(role, Usage())) for role in ROLES},
            "prompt_tokens": sum(usage.prompt_tokens for usage in self.usage.values()),
            "completion_tokens": sum(usage.completion_tokens for usage in self.usage.values()),
            "unreadable_verdicts": self.unreadable_verdicts,
            "replies": self.replies,
            "replies_compared": self.replies_compared,
            "unparseable": len(self.unparseable),
            "skipped_rows": len(self.problems),
            "seconds": round(self.seconds, 2),
        }

    def to_dict(self) -> dict[str, Any]:
        """Return the summary and the pairs as JSON-serializable data."""
        return {"summary": self.summary, "pairs": [pair.to_dict() for pair in self.pairs]}
