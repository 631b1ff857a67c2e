"""The default judge, which applies the verifier to both questions and to both answers.

In inference, every answer is about one scene, so the whole answers must agree. In another task the questions give
facts. If they give the same facts, the whole answers must agree. If not, only the rules that the answers state must.
"""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import compress, product
from pathlib import Path
from typing import TYPE_CHECKING

from bnf.explain.judging.claims import are_conflicting
from bnf.explain.judging.judge import Comparison, TextPair, Verdict
from bnf.explain.judging.rulebook import Rules
from bnf.explain.judging.statements import Statement, extract_statements, remove_verdicts, split_clauses
from bnf.explain.judging.tokens import is_negated, tokenize
from bnf.explain.results import Task

if TYPE_CHECKING:
    from bnf.explain.judging.verifier import Verifier

MAX_CLAUSE_PAIRS = 4
"""How many pairs of clauses are scored for two answers."""
MAX_WHOLE_ANSWER_CHARACTERS = 600
"""Longer answers are compared clause by clause."""
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")


def _select_by_overlap(pairs: Iterable[Sequence[Statement]]) -> list[TextPair]:
    """Return the pairs with the highest overlap coefficient of content words, except those that state the same."""

    def compute_overlap(pair: tuple[Statement, Statement]) -> float:
        first, second = (set(statement.words) for statement in pair)
        return len(first & second) / max(1, min(len(first), len(second)))

    differing = [(a, b) for a, b in pairs if (a.words, a.is_negative) != (b.words, b.is_negative)]
    return [TextPair(a.text, b.text) for a, b in sorted(differing, key=compute_overlap, reverse=True)][
        :MAX_CLAUSE_PAIRS
    ]


def _is_literal_contradiction(a: Statement, b: Statement, rules: Rules) -> bool:
    """Return whether one statement denies or doubts the other in the same words. The verifier misses some of these."""
    if a.claim and b.claim:
        return a.claim.topic == b.claim.topic and are_conflicting(a.claim, b.claim, rules)
    has_same_polarity = is_negated(a.doubted or a.text) == is_negated(b.doubted or b.text)
    return bool(a.doubted) != bool(b.doubted) and a.words == b.words and has_same_polarity


class EmbeddedComparator:
    """A `Comparator` on the verifier in the directory `weights`, which is loaded when it is first needed."""

    def __init__(self, weights: str | Path | None, rules: Rules, task: Task) -> None:
        self._weights, self._rules, self._task = weights, rules, task
        self._roles: dict[str, str] = {}
        self._is_contradictory: dict[TextPair, bool] = {}

    @cached_property
    def _verifier(self) -> "Verifier":
        from bnf.explain.judging.verifier import load_verifier

        return load_verifier(self._weights)

    def _score_pairs(self, pairs: Iterable[TextPair]) -> None:
        """Add the verdicts on `pairs` to `_is_contradictory`. An empty text contradicts nothing."""
        pairs = list(dict.fromkeys(pairs))
        self._is_contradictory |= {pair: False for pair in pairs if not (pair.first and pair.second)}
        unknown = [pair for pair in pairs if pair not in self._is_contradictory]
        self._is_contradictory |= zip(unknown, self._verifier.detect_contradictions(unknown), strict=True)

    def _classify_clauses(self, texts: Iterable[str]) -> None:
        """Add the roles of the clauses of `texts` to `_roles`."""
        unknown = sorted({clause for text in texts for clause in split_clauses(text)} - self._roles.keys())
        self._roles |= zip(unknown, self._verifier.classify_roles(unknown), strict=True)

    def _list_relevant_clauses(self, text: str) -> list[str]:
        return [clause for clause in split_clauses(text) if self._roles[clause] != "aside"]

    def _find_equivalent(self, comparisons: Sequence[Comparison]) -> set[Comparison]:
        """Return the comparisons whose questions, without asides, are equal or entail each other."""
        equivalent = {one for one in comparisons if one.a.question == one.b.question}
        others = [one for one in comparisons if one not in equivalent]
        self._classify_clauses(side.question for one in others for side in one.sides)
        candidates = {}
        for comparison in others:
            questions = comparison.a.question, comparison.b.question
            facts = list(map(self._list_relevant_clauses, questions))
            first, second = (" ".join(clauses) or text for clauses, text in zip(facts, questions, strict=True))
            if facts[0] and {*map(tokenize, facts[0])} == {*map(tokenize, facts[1])}:
                equivalent.add(comparison)
            elif {*_NUMBER.findall(first)} == {*_NUMBER.findall(second)}:
                candidates[comparison] = first, second
        forward = list(compress(candidates, self._verifier.detect_entailments(list(candidates.values()))))
        backward = self._verifier.detect_entailments([candidates[one][::-1] for one in forward])
        return equivalent | {*compress(forward, backward)}

    def _pair_general_clauses(self, comparison: Comparison) -> list[TextPair]:
        """For different facts: pairs of rules, and of clauses that both evaluate a number which both questions give."""
        given_a, given_b = (set(_NUMBER.findall(side.question)) for side in comparison.sides)
        pairs = []
        for a, b in product(*(self._list_relevant_clauses(side.answer) for side in comparison.sides)):
            numbers_a, numbers_b = (set(_NUMBER.findall(clause)) for clause in (a, b))
            # Clauses that differ only in numbers from their own questions apply one rule to two cases.
            applies_one_rule = numbers_a != numbers_b and numbers_a - given_a == numbers_b - given_b
            are_rules = self._roles[a] == self._roles[b] == "rule" and not applies_one_rule
            if are_rules or (numbers_a and numbers_a == numbers_b <= given_a & given_b):
                pairs.append((Statement(a), Statement(b)))
        return _select_by_overlap(pairs)

    def _pair_all_clauses(self, comparison: Comparison) -> list[TextPair]:
        """In inference, a verdict on the hypothesis is not paired, since it does not describe the scene."""
        answers = comparison.a.answer, comparison.b.answer
        if self._task == "nli":
            return _select_by_overlap(product(*(extract_statements(answer, self._rules) for answer in answers)))
        return _select_by_overlap(product(*(map(Statement, split_clauses(answer)) for answer in answers)))

    def _pair_whole_answers(self, comparison: Comparison) -> TextPair:
        """In inference, verdicts are removed unless both are known to be on one hypothesis."""
        a, b = comparison.sides
        if self._task != "nli":
            return TextPair(a.answer, b.answer, a.question)
        if a.question and a.question == b.question:
            return TextPair(a.answer, b.answer)
        return TextPair(remove_verdicts(a.answer), remove_verdicts(b.answer))

    def _find_literal_pair(self, comparison: Comparison) -> TextPair | None:
        pairs = product(*(extract_statements(side.answer, self._rules) for side in comparison.sides))
        return next((TextPair(a.text, b.text) for a, b in pairs if _is_literal_contradiction(a, b, self._rules)), None)

    def compare(self, comparisons: Sequence[Comparison]) -> list[Verdict | None]:
        """See `Comparator`. In inference, a literal contradiction needs no model."""
        pairs = {one: self._find_literal_pair(one) if self._task == "nli" else None for one in comparisons}
        if undecided := [one for one, pair in pairs.items() if pair is None]:
            pairs |= zip(undecided, self._find_verified_pairs(undecided), strict=True)
        return [Verdict(pair.first, pair.second, "verifier") if pair else None for pair in map(pairs.get, comparisons)]

    def _find_verified_pairs(self, comparisons: Sequence[Comparison]) -> list[TextPair | None]:
        """Score the whole answers, and search those that contradict each other for the responsible clauses."""
        equivalent = set(comparisons) if self._task == "nli" else self._find_equivalent(comparisons)
        self._classify_clauses(side.answer for one in comparisons if one not in equivalent for side in one.sides)
        whole_answers = {
            one: self._pair_whole_answers(one)
            for one in comparisons
            if one in equivalent and max(len(side.answer) for side in one.sides) <= MAX_WHOLE_ANSWER_CHARACTERS
        }
        self._score_pairs(whole_answers.values())

        def list_candidates(comparison: Comparison) -> list[TextPair]:
            if comparison not in equivalent:
                return self._pair_general_clauses(comparison)
            if (whole := whole_answers.get(comparison)) is None:
                return self._pair_all_clauses(comparison)
            return [*self._pair_all_clauses(comparison), whole] if self._is_contradictory[whole] else []

        candidates = list(map(list_candidates, comparisons))
        # The verifier stops at each comparison's first contradictory pair, and all comparisons share its batches.
        found: dict[int, TextPair] = {}
        for rank in range(MAX_CLAUSE_PAIRS + 1):
            pending = {i: pairs[rank] for i, pairs in enumerate(candidates) if rank < len(pairs) and i not in found}
            self._score_pairs(pending.values())
            found |= {index: pair for index, pair in pending.items() if self._is_contradictory[pair]}
        return [found.get(index) for index in range(len(comparisons))]
