"""Our attack for NLI: a best-first search over the model's statements, until it contradicts one without an echo."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from bnf.explain.judging.claims import parse_claims
from bnf.explain.judging.rulebook import Rules
from bnf.explain.judging.statements import Statement, extract_statements
from bnf.explain.judging.tokens import extract_content_words
from bnf.explain.probing.edits import propose_edits
from bnf.explain.probing.grammar import is_sentence
from bnf.explain.probing.perturbations import propose_attacks, propose_denial, propose_explorations
from bnf.explain.probing.search import PARAPHRASE, Proposal
from bnf.explain.results import Answer, Case, Contradiction

MAX_ROUNDS = 16
TARGETS_PER_ROUND = 3
PROBES_PER_TARGET = 2
EXPLORATIONS_PER_ROUND = 4
MAX_REUSE = 3
"""The number of premises for which one contradiction counts, unless it involves an input's own explanation."""
DENIAL_ROUND = 3
"""Direct denials mostly yield echoes, so they are proposed only in the round with this index."""
RELATION_COSTS = {"uncertain": 0.0, "implies": 0.0, "same": 0.0, "excludes": 1.0, "differs": 2.0}
"""The prior cost of attacking a claim of each relation, in units of failed rounds of attack."""
FREE_TEXT_COST = 1.0
"""For a statement that no template matches."""
COST_PER_WORD = 0.1
"""The longer a statement is, the less likely it is to come back in the same words."""
TAXONOMIC_COST = -1.0
"""For a claim such as "A cyclist is a person", which is the easiest to contradict."""


def _get_topic(statement: Statement) -> str:
    return statement.claim.topic if statement.claim else " ".join(statement.words)


def is_taxonomic(contradiction: Contradiction, rules: Rules) -> bool:
    """Return whether a clause only relates two nouns, as "A man is not a person" does."""
    return any(
        claim.is_between_nouns
        for clause in (contradiction.clause_a, contradiction.clause_b)
        for claim in parse_claims(clause, rules)
    )


@dataclass
class _Target:
    """A statement under attack."""

    statement: Statement
    is_own: bool
    """Whether it is from the explanation of the input itself."""
    probes: Iterator[Proposal]
    """Those that have not been tried yet."""
    round_count: int = 0

    @property
    def cost(self) -> float:
        """The estimated cost of a successful attack. The lowest is attacked first."""
        claim = self.statement.claim
        if claim is None:
            form_cost = FREE_TEXT_COST
        elif claim.is_between_nouns and claim.relation != "differs":
            form_cost = TAXONOMIC_COST
        else:
            form_cost = RELATION_COSTS[claim.relation]
        return form_cost + COST_PER_WORD * len(self.statement.words) + self.round_count

    def take_probes(self) -> list[Proposal]:
        """Return the probes of the next round."""
        self.round_count += 1
        return [replace(probe, target=self.statement.text) for probe in islice(self.probes, PROBES_PER_TARGET)]


@dataclass(frozen=True)
class FullStrategy:
    """Each round explores for new statements, and attacks those of lowest cost. `perturbations` has the probes."""

    rules: Rules
    max_reuse: float = MAX_REUSE
    has_captions: bool = True
    """If not, the first round also rewords the hypothesis. An added sentence would change what it claims."""
    stops_at_first_pair: bool = False
    """If not, the search of an input continues while all its pairs are taxonomic."""
    compares_only_with_original = False
    _cases_by_topic: dict[str, list[Case]] = field(default_factory=lambda: defaultdict(list))
    """For each topic, the cases in which it has yielded a contradiction."""

    def is_valid_input(self, hypothesis: str) -> bool:
        """See `Strategy`."""
        return is_sentence(hypothesis)

    def _is_exhausted(self, case: Case, topic: str) -> bool:
        """Return whether the contradiction `topic` has been reported for `max_reuse` other premises."""
        premises = set()
        for other in self._cases_by_topic.get(topic, ()):
            if other.premise != case.premise and any(pair.topic == topic for pair in other.unechoed_pairs):
                premises.add(other.premise)
        return len(premises) >= self.max_reuse

    def _is_relevant(self, case: Case, statement: Statement, source: Answer) -> bool:
        own_words = case.hypothesis if source is case.original else ""
        if statement.claim:
            return statement.claim.is_about(case.premise, own_words)
        return not set(statement.words).isdisjoint(extract_content_words(f"{case.premise} {own_words}"))

    def is_reportable(self, case: Case, contradiction: Contradiction) -> bool:
        """See `Strategy`. It must be about the premise, and not one that many other premises have yielded."""
        matching = (one for one in self._list_statements(contradiction.a) if one.text == contradiction.clause_a)
        statement = next(matching, Statement(contradiction.clause_a))
        is_own = contradiction.a is case.original
        if not self._is_relevant(case, statement, contradiction.a) or (
            not is_own and self._is_exhausted(case, contradiction.topic)
        ):
            return False
        self._cases_by_topic[contradiction.topic].append(case)
        return True

    def _list_statements(self, answer: Answer) -> tuple[Statement, ...]:
        return extract_statements(answer.explanation, self.rules) if answer.parsed else ()

    def _add_targets(self, case: Case, answers: list[Answer], targets: dict[str, _Target]) -> None:
        """Add the answers' statements on new topics. An echo is no target, since a pair with it would be one too."""
        for answer in answers:
            for statement in self._list_statements(answer):
                if self._is_relevant(case, statement, answer) and not statement.is_echo_of(answer.hypothesis):
                    probes = propose_attacks(statement, answer.hypothesis, case.premise, self.rules)
                    targets.setdefault(_get_topic(statement), _Target(statement, answer is case.original, probes))

    def _rank_targets(self, case: Case, targets: dict[str, _Target]) -> list[_Target]:
        eligible = [target for topic, target in targets.items() if target.is_own or not self._is_exhausted(case, topic)]
        if case.unechoed_pairs:
            eligible = [one for one in eligible if not (one.statement.claim and one.statement.claim.is_between_nouns)]
        return sorted(eligible, key=lambda target: target.cost)

    def _propose_denials(self, targets: list[_Target]) -> list[Proposal]:
        denials: list[Proposal] = []
        for target in targets:
            if (claim := target.statement.claim) and claim.is_affirmative:
                denials += (replace(probe, target=claim.text) for probe in propose_denial(claim))
        return denials[:PROBES_PER_TARGET]

    def propose_rounds(self, case: Case) -> Iterator[list[Proposal]]:
        """See `Strategy`. The first round's targets are from the input's own explanation, which says most about it."""
        targets: dict[str, _Target] = {}
        remaining_explorations, read_count = propose_explorations(case, self.rules), 0
        for round_index in range(MAX_ROUNDS):
            self._add_targets(case, case.answers[read_count:], targets)
            read_count = len(case.answers)
            ranked = self._rank_targets(case, targets)
            proposals = self._propose_denials(ranked) if round_index == DENIAL_ROUND else []
            for target in ranked[:TARGETS_PER_ROUND]:
                proposals += target.take_probes()
            if round_index == 0 and not self.has_captions:
                proposals += [*propose_edits(case.hypothesis, asides=()), PARAPHRASE]
            if case.unechoed_pairs:  # Another noun would only give another taxonomic pair.
                remaining_explorations = (
                    probe for probe in remaining_explorations if probe.origin not in ("other noun", "noun swap")
                )
            yield [*proposals, *islice(remaining_explorations, EXPLORATIONS_PER_ROUND)]
            if any(self.stops_at_first_pair or not is_taxonomic(pair, self.rules) for pair in case.unechoed_pairs):
                return
