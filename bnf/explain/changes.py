"""The result of a replay: each pair under the earlier and the new model, and the change in the rate."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from bnf.explain.results import Answer, Audit, Pair

Status = Literal["new", "remaining", "could not tell", "fixed"]
CHANGE_COLUMNS = (
    *("status", "echo", "row", "premise", "hypothesis_a", "hypothesis_b"),
    *("before_a", "before_b", "after_a", "after_b"),
)


def compute_paired_interval(before: Sequence[bool], after: Sequence[bool]) -> tuple[float, float]:
    """Return the 95% confidence interval of the proportion `after` minus the proportion `before`, on paired inputs.

    It is Newcombe's score interval for paired proportions, which combines two Wilson intervals using their correlation.
    """
    from scipy.stats import binomtest  # Slow to import, and only a replay needs it.

    count, cells = len(before), Counter(zip(before, after, strict=True))
    first, second = sum(before), sum(after)
    agreement: float = cells[True, True] * cells[False, False] - cells[True, False] * cells[False, True]
    if agreement > 0:
        agreement = max(0, agreement - count / 2)  # The continuity correction.
    denominator = math.sqrt(first * (count - first) * second * (count - second))
    correlation = agreement / denominator if denominator else 0.0
    first_low, first_high = binomtest(first, count).proportion_ci(method="wilson")
    second_low, second_high = binomtest(second, count).proportion_ci(method="wilson")

    def combine_margins(one: float, other: float) -> float:
        return math.sqrt(max(0, one**2 + other**2 - 2 * correlation * one * other))

    difference = (second - first) / count
    below = combine_margins(second / count - second_low, first_high - first / count)
    above = combine_margins(second_high - second / count, first / count - first_low)
    return difference - below, difference + above


@dataclass(frozen=True)
class Change:
    """A pair of either model, with the answers of both models."""

    status: Status
    pair: Pair
    """The new model's if the status is "new", and else the earlier model's."""
    before: tuple[Answer, Answer]
    after: tuple[Answer, Answer]

    def to_dict(self) -> dict[str, Any]:
        """Return a row of changes.csv."""
        pair = self.pair
        fields = [self.status, pair.echoed, pair.row_a, pair.premise, pair.a.hypothesis, pair.b.hypothesis]
        explanations = [answer.explanation for answer in (*self.before, *self.after)]
        return dict(zip(CHANGE_COLUMNS, fields + explanations, strict=True))


@dataclass(frozen=True, kw_only=True)
class Replay(Audit):
    """The audit of the new model, beside that of the earlier one."""

    before: Audit
    changes: list[Change]

    @property
    def ranked_changes(self) -> list[Change]:
        """The changes in the order of `Status`, with echoes last."""
        return sorted(self.changes, key=lambda change: (change.pair.echoed, get_args(Status).index(change.status)))

    def count_pairs(self, status: Status, *, count_echoes: bool = False) -> int:
        """Return the number of pairs with `status`."""
        return sum(change.status == status for change in self.changes if count_echoes or not change.pair.echoed)

    @property
    def comparison(self) -> dict[str, Any]:
        """The figures of the replay, without echoes."""
        before = [bool(case.unechoed_pairs) for case in self.before.cases]
        after = [bool(case.unechoed_pairs) for case in self.cases]
        return {
            "earlier_model": self.before.model,
            **{f"{status.replace(' ', '_')}_pairs": self.count_pairs(status) for status in get_args(Status)},
            "earlier_unechoed_rate": sum(before) / len(before),
            "rate_change": (sum(after) - sum(before)) / len(before),
            "rate_change_interval": list(compute_paired_interval(before, after)),
        }

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        return super().summary | self.comparison

    def describe_regression(self, *, count_echoes: bool = False) -> str | None:
        """Return why the replay does not rule out a new pair, or None if it does."""
        if new := self.count_pairs("new", count_echoes=count_echoes):
            return f"The model has {new:,} pair(s) that the earlier one had not."
        return self.gate_failure(1.0)
