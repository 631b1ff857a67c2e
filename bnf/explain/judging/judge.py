"""Our step 5: find contradictions among the answers for one premise.

`SemanticJudge` shows pairs of answers, with their questions, to a `Comparator`. `TemplateJudge` is for models whose
explanations follow templates.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from bnf.explain.judging.claims import are_conflicting, list_conflicting_topics
from bnf.explain.judging.inverted_index import InvertedIndex
from bnf.explain.judging.rulebook import Rules, load_rules
from bnf.explain.judging.statements import Statement, extract_statements
from bnf.explain.judging.tokens import extract_content_words
from bnf.explain.results import Answer, Check, Contradiction, Edit, Exchange, Task
from bnf.runtime.concurrency import raise_if_cancelled

NEIGHBOUR_COUNT = 3
"""How many earlier answers each new one is compared with."""
MAX_EXHAUSTIVE_ANSWERS = 8
"""In a group of up to this many answers, every two are compared."""
MAX_QUESTION_CHARACTERS = 400
"""How much of the end of a question precedes the answers in a `TextPair`."""
_ABSTENTION = re.compile(
    r"\W*(?:(?:i'm |i am )?sorry\W+(?:but )?)?(?:(?:it is |it's )?hard to (?:say|tell)|no (?:idea|comment)"
    r"|i (?:do not|don't) know|i (?:cannot|can't|am unable to) (?:answer|assist|help))(?:\W+\w+){0,3}\W*",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Group:
    """Answers for one premise, in the order in which they were given."""

    answers: Sequence[Answer]
    judged_count: int = 0
    """How many of the first answers have been compared with each other already."""
    premise: str = ""
    edits: Mapping[str, Edit] = field(default_factory=dict)
    """By edited input. Its answer is compared only with the answer to `Edit.source`."""
    compares_only_with_original: bool = False
    """Whether answers are compared only with the first."""


class Judge(Protocol):
    """Step 5 of the paper: the inconsistency check."""

    def select_comparable(self, answers: Sequence[Answer]) -> list[Answer]:
        """Return those of one premise's `answers` in which a contradiction could be detected."""
        ...

    def find_contradictions(self, groups: Sequence[Group]) -> list[list[Contradiction]]:
        """Return for each group the contradictions between its new answers and any before them."""
        ...


@dataclass(frozen=True)
class Comparison:
    """Two exchanges under one context."""

    context: str
    a: Exchange
    b: Exchange

    @property
    def sides(self) -> tuple[Exchange, Exchange]:
        """Both exchanges."""
        return self.a, self.b


@dataclass(frozen=True)
class Verdict:
    """The clause of each answer that cannot hold together with the other's."""

    clause_a: str
    clause_b: str
    checked_by: Check
    reason: str = ""


class TextPair(NamedTuple):
    """Two answers or clauses. If `question` is not empty, both answer it."""

    first: str
    second: str
    question: str = ""

    def to_segments(self) -> tuple[str, str]:
        """Return the two segments of the cross-encoder's input."""
        prefix = f"Q: {self.question[-MAX_QUESTION_CHARACTERS:]} A: " if self.question else ""
        return f"{prefix}{self.first}", self.second

    def swap_texts(self) -> "TextPair":
        """Return the pair in the other order."""
        return TextPair(self.second, self.first, self.question)


class Comparator(Protocol):
    """Decides whether two answers can both be right for their questions."""

    def compare(self, comparisons: Sequence[Comparison]) -> list[Verdict | None]:
        """Return None for each comparison whose answers can both be right."""
        ...


class TemplateJudge:
    """Compares the claims that the templates of `rules` match. Other text is ignored."""

    def __init__(self, rules: Rules, task: Task) -> None:
        self._rules, self._task = rules, task

    def _list_statements(self, answer: Answer) -> list[Statement]:
        return [one for one in extract_statements(answer.explanation, self._rules) if one.claim and answer.parsed]

    def select_comparable(self, answers: Sequence[Answer]) -> list[Answer]:
        """See `Judge`. It requires two answers with a claim each."""
        with_claims = list(filter(self._list_statements, answers))
        return with_claims if len(with_claims) > 1 else []

    def _find_in_group(self, group: Group) -> Iterator[Contradiction]:
        # By topic, the first answer with each wording. An echo and a non-echo with the same wording are both kept.
        earlier: dict[str, dict[tuple[Statement, bool], Answer]] = defaultdict(dict)
        for index, answer in enumerate(group.answers):
            raise_if_cancelled()
            for statement in self._list_statements(answer):
                assert statement.claim
                claim, is_echo = statement.claim, self._task == "nli" and statement.is_echo_of(answer.hypothesis)
                for topic in list_conflicting_topics(claim, self._rules) if index >= group.judged_count else ():
                    for (other, other_is_echo), source in earlier[topic].items():
                        if other.claim and source is not answer and are_conflicting(other.claim, claim, self._rules):
                            clauses = other.text, statement.text
                            yield Contradiction(source, answer, *clauses, topic, "templates", is_echo or other_is_echo)
                earlier[claim.topic].setdefault((statement, is_echo), answer)

    def find_contradictions(self, groups: Sequence[Group]) -> list[list[Contradiction]]:
        """See `Judge`."""
        return [list(self._find_in_group(group)) for group in groups]


class SemanticJudge:
    """Compares answers in any wording, and caches each comparison."""

    def __init__(self, comparator: Comparator, task: Task) -> None:
        self.comparator, self._task = comparator, task
        self._verdicts: dict[Comparison, Verdict | None] = {}

    def select_comparable(self, answers: Sequence[Answer]) -> list[Answer]:
        """See `Judge`. It requires two answers that are not abstentions."""
        substantive = [answer for answer in answers if answer.parsed and not _ABSTENTION.fullmatch(answer.explanation)]
        return substantive if len(substantive) > 1 else []

    def _format_answer(self, answer: Answer) -> str:
        """An NLI label is omitted, since the audit is of the explanations. Elsewhere the label is the decision."""
        has_label = answer.label and self._task != "nli"
        return f"{answer.label.capitalize()}. {answer.explanation}" if has_label else answer.explanation

    def _select_pairs(self, group: Group) -> Iterator[tuple[Answer, Answer]]:
        """Yield each new answer after each earlier one with which it is to be compared."""
        inverted_index, by_input = (
            InvertedIndex[Answer](),
            {answer.hypothesis: answer for answer in reversed(group.answers)},
        )
        for index, answer in enumerate(group.answers):
            raise_if_cancelled()
            edit, text = group.edits.get(answer.hypothesis), f"{answer.explanation} {answer.hypothesis}"
            if index >= group.judged_count and answer.parsed:
                ranked = [by_input[edit.source]] if edit else inverted_index.rank_items(text, MAX_EXHAUSTIVE_ANSWERS)
                wording = self._format_answer(answer)
                others = [other for other in ranked if other.parsed and self._format_answer(other) != wording]
                if len(group.answers) > MAX_EXHAUSTIVE_ANSWERS:  # Keep the best-ranked answer of each wording.
                    best = {self._format_answer(other): other for other in reversed(others)}
                    others = [other for other in others if best[self._format_answer(other)] is other][:NEIGHBOUR_COUNT]
                yield from ((other, answer) for other in others)
            if answer.parsed and edit is None and not (group.compares_only_with_original and index):
                inverted_index.add_item(answer, text)

    def _build_comparison(self, group: Group, a: Answer, b: Answer) -> Comparison:
        """Under an edit that is known to keep the meaning, both answers are shown with the original question."""
        edit = group.edits.get(b.hypothesis)
        question = edit.source if edit and edit.is_exact else b.hypothesis
        first, second = Exchange(a.hypothesis, self._format_answer(a)), Exchange(question, self._format_answer(b))
        return Comparison(group.premise, first, second)

    def _build_contradiction(self, a: Answer, b: Answer, verdict: Verdict) -> Contradiction:
        sides = [(a, verdict.clause_a), (b, verdict.clause_b)]
        clauses = [clause if clause in answer.explanation else answer.explanation for answer, clause in sides]
        if self._task == "nli":
            topics = {" ".join(extract_content_words(clause)) for clause in clauses}
            statements = [(one, answer) for answer, clause in sides for one in extract_statements(clause, load_rules())]
            is_echo = any(one.is_echo_of(answer.hypothesis) for one, answer in statements)
        else:  # The same words may be about another case, and repeating a request is how it is granted.
            topics, is_echo = {f"{answer.hypothesis} {clause}" for answer, clause in sides}, False
        topic = " / ".join(sorted(topics))
        return Contradiction(a, b, clauses[0], clauses[1], topic, verdict.checked_by, is_echo, reason=verdict.reason)

    def find_contradictions(self, groups: Sequence[Group]) -> list[list[Contradiction]]:
        """See `Judge`. All groups share the comparator's batches."""
        selected = [[(a, b, self._build_comparison(one, a, b)) for a, b in self._select_pairs(one)] for one in groups]
        uncached = list({key: None for pairs in selected for _, _, key in pairs if key not in self._verdicts})
        if uncached:
            self._verdicts |= zip(uncached, self.comparator.compare(uncached), strict=True)
        return [
            [self._build_contradiction(a, b, verdict) for a, b, key in pairs if (verdict := self._verdicts[key])]
            for pairs in selected
        ]
