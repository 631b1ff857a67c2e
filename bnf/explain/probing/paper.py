"""The attack of Camburu et al. 2020 as published: adversarial explanations (step 2) and an exact match (step 5).

Adversarial explanations are built by removing negations, and by filling the templates of the other two labels with the
key phrases of the original explanation.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from bnf.explain.judging.judge import Group
from bnf.explain.judging.rulebook import Rules, Template, substitute_words
from bnf.explain.judging.statements import Statement
from bnf.explain.judging.tokens import detokenize, tokenize
from bnf.explain.probing.grammar import is_well_formed
from bnf.explain.probing.search import Proposal
from bnf.explain.results import Answer, Case, Contradiction


def remove_negation(tokens: str) -> list[str]:
    """Return `tokens` with every "not" removed, or an empty list if they have none."""
    kept = [token for token in tokens.split() if token != "not"]
    return [" ".join(kept)] if len(kept) < len(tokens.split()) else []


@lru_cache(maxsize=4096)
def _find_opposing_templates(tokens: str, rules: Rules) -> tuple[tuple[str, str], list[Template]]:
    """Return X and Y of the most specific template that matches, and the templates of the other labels."""
    for template in rules.templates:
        if terms := template.match(tokens):
            return terms, [other for other in rules.templates if other.kind != template.kind]
    return ("", ""), []


def build_adversarial_explanations(explanation: str, rules: Rules) -> list[str]:
    """Step 2: return statements that are inconsistent with `explanation`. With none, the input is discarded."""
    tokens = tokenize(explanation)
    terms, templates = _find_opposing_templates(tokens, rules)
    swaps = substitute_words(tokens, rules.opposites) if rules.paper_swaps_opposites else ()
    filled = [template.fill(*terms) for template in templates]
    return list(dict.fromkeys([*remove_negation(tokens), *filled, *swaps]))


@dataclass(frozen=True)
class PaperStrategy:
    """Step 2, on the input's own explanation only."""

    rules: Rules
    compares_only_with_original = True

    def propose_rounds(self, case: Case) -> Iterator[list[Proposal]]:
        """See `Strategy`."""
        aims = build_adversarial_explanations(case.original.explanation, self.rules) if case.original.parsed else []
        if aims:
            yield [Proposal("template", detokenize(aim)) for aim in aims]

    def is_valid_input(self, hypothesis: str) -> bool:
        """See `Strategy`. This is our one addition to the method."""
        return is_well_formed(hypothesis)

    def is_reportable(self, case: Case, contradiction: Contradiction) -> bool:
        """See `Strategy`. Every match does."""
        return True


def _build_contradiction(a: Answer, b: Answer) -> Contradiction:
    topic = " / ".join(sorted(tokenize(answer.explanation) for answer in (a, b)))
    echoed = any(Statement(answer.explanation).is_echo_of(answer.hypothesis) for answer in (a, b))
    return Contradiction(a, b, a.explanation, b.explanation, topic, "exact match, unverified", echoed)


@dataclass(frozen=True)
class ExactMatchJudge:
    """Step 5: the reverse explanation is one of the adversarial explanations, word for word."""

    rules: Rules
    is_scan: bool = False
    """In a search only the first answer is an original. In a scan each is, for those after it."""

    def _is_original(self, index: int, answer: Answer) -> bool:
        is_attacked = answer.parsed and (self.is_scan or index == 0)
        return is_attacked and bool(build_adversarial_explanations(answer.explanation, self.rules))

    def select_comparable(self, answers: Sequence[Answer]) -> list[Answer]:
        """See `Judge`. Those from the first original on, if there is one after it."""
        first = next((index for index, one in enumerate(answers) if self._is_original(index, one)), len(answers))
        usable = [answer for answer in answers[first:] if answer.parsed]
        return usable if len(usable) > 1 else []

    def _list_forms(self, tokens: str) -> list[object]:
        """Return the explanation itself, and each template that matches it with the key phrases."""
        matches = [(template, template.match(tokens)) for template in self.rules.templates]
        matching = [(template, terms) for template, terms in matches if terms]
        return [tokens, *matching]

    def _find_matches(self, group: Group) -> Iterator[Contradiction]:
        opposed: dict[object, dict[str, Answer]] = defaultdict(dict)
        """For each form of explanation, the distinct originals that it is adversarial to."""
        for index, answer in enumerate(group.answers):
            tokens = tokenize(answer.explanation)
            if index >= group.judged_count and answer.parsed:
                originals: dict[str, Answer] = {}
                for form in self._list_forms(tokens):
                    originals |= opposed.get(form, {})
                yield from (
                    _build_contradiction(original, answer) for text, original in originals.items() if text != tokens
                )
            if self._is_original(index, answer):
                terms, templates = _find_opposing_templates(tokens, self.rules)
                adversarial = build_adversarial_explanations(answer.explanation, self.rules)
                for form in (*adversarial, *((template, terms) for template in templates)):
                    opposed[form].setdefault(tokens, answer)

    def find_contradictions(self, groups: Sequence[Group]) -> list[list[Contradiction]]:
        """See `Judge`."""
        return [list(self._find_matches(group)) for group in groups]
