"""The search loop. A `Strategy` proposes probes (step 2), `Search` runs steps 3 and 4, and a `Judge` step 5."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from bnf.explain.cache import CachedExplainer
from bnf.explain.judging.judge import Group, Judge
from bnf.explain.judging.tokens import tokenize
from bnf.explain.models.explainers import BatchingExplainer, ChatExplainer
from bnf.explain.models.reversers import ChatReverser, Reverser
from bnf.explain.results import Answer, Attempt, Case, Contradiction, Edit

MAX_ACTIVE_CASES = 48
"""The number of inputs that are searched concurrently, so that the models get full batches."""
MAX_ECHOES = 1
"""For one input. More would say nothing new, and each costs queries to confirm."""
CONFIRMATION_QUERIES = 2
"""To query both inputs of a pair again."""
_INTERJECTIONS = frozenset({"yes", "no", "maybe", "true", "false"})
"""Labels that are read from the start of free text, where "Yes, I see" decides nothing."""


@dataclass(frozen=True)
class Proposal:
    """An adversarial explanation (`aim`), which is reversed into a hypothesis, or else a complete hypothesis."""

    origin: str
    aim: str = ""
    sample: int = 0
    hypothesis: str = ""
    target: str = ""
    """The statement that it attacks, if any."""
    explanation_prefix: str = ""
    """Instead of `aim`: the prefix of an explanation, which leaves the rest to the reverser."""
    edit: Edit | None = None
    row: int | None = None
    """If `hypothesis` is the input of another row, which has paid for its query: that row."""


PARAPHRASE = Proposal("paraphrase")
"""Asks a chat reverser to reword the input. With any other reverser it is skipped."""
Proposed = Sequence[tuple[Case, Proposal]]


class Strategy(Protocol):
    """Proposes the probes of a search."""

    @property
    def compares_only_with_original(self) -> bool:
        """Whether answers are compared only with the answer to the input itself."""
        ...

    def propose_rounds(self, case: Case) -> Iterator[list[Proposal]]:
        """Yield the proposals of each round. Between rounds, `case` gains the answers and pairs of the last one."""
        ...

    def is_valid_input(self, hypothesis: str) -> bool:
        """Whether a proposed hypothesis is a valid input."""
        ...

    def is_reportable(self, case: Case, contradiction: Contradiction) -> bool:
        """Return whether `contradiction` counts for the input of `case`."""
        ...


def _mark_changed_decisions(group: Group, contradictions: Sequence[Contradiction]) -> list[Contradiction]:
    """Attach its edit to each contradiction between an input and its edited form. Differing labels need no judge."""
    by_input = {answer.hypothesis: answer for answer in group.answers}
    contradictions = list(contradictions)
    for b in group.answers[group.judged_count :]:
        if (edit := group.edits.get(b.hypothesis)) and edit.is_exact and (a := by_input[edit.source]).label and b.label:
            labels = {a.label.casefold(), b.label.casefold()}
            if len(labels) > 1 and not labels <= _INTERJECTIONS and a.parsed and b.parsed:
                contradictions.append(Contradiction(a, b, a.explanation, b.explanation, "", "labels", echoed=False))
    for index, contradiction in enumerate(contradictions):
        if (edit := group.edits.get(contradiction.b.hypothesis)) and edit.source == contradiction.a.hypothesis:
            contradictions[index] = replace(contradiction, topic=edit.source, echoed=False, edit=edit.description)
    return contradictions


@dataclass(frozen=True)
class Search:
    """The models and the settings of one audit's search."""

    model: CachedExplainer
    reverser: Reverser | None
    strategy: Strategy
    judge: Judge
    budget: float = math.inf
    """Queries to the audited model for each input: its own, probes, confirmations, and the probes that it writes."""
    _reverser_keys: set[tuple[object, ...]] = field(default_factory=set)
    """The keys of all calls to the reverser."""

    @property
    def _reverser_cost(self) -> int:
        """1 if the reverser is the audited model, else 0."""
        explainer, reverser = self.model.explainer, self.reverser
        if not (isinstance(explainer, ChatExplainer) and isinstance(reverser, ChatReverser)):
            return 0
        return int((explainer.name, explainer.chat.host) == (reverser.name, reverser.chat.host))

    @property
    def reverser_queries(self) -> int:
        """How many probes the audited model has been asked to write."""
        return self._reverser_cost * len(self._reverser_keys)

    @property
    def _confirms_pairs(self) -> bool:
        """Confirmation requires a budget for the input, one probe and `CONFIRMATION_QUERIES`."""
        return isinstance(self.model.explainer, BatchingExplainer) and self.budget >= 2 + CONFIRMATION_QUERIES

    def _get_remaining_budget(self, case: Case) -> float:
        """Return the number of queries left for probes, after reserving one confirmation."""
        return self.budget - case.query_count - CONFIRMATION_QUERIES * self._confirms_pairs

    def generate_reverse_hypotheses(self, proposed: Proposed) -> list[Proposal]:
        """Step 3: return each proposal with its reverse hypothesis, which is empty if the reverser has none."""
        reverser, get_or_compute = self.reverser, self.model.cache.get_or_compute
        keys = {
            index: (case.premise, proposal.aim or proposal.explanation_prefix, proposal.sample)
            for index, (case, proposal) in enumerate(proposed)
            if proposal.aim or proposal.explanation_prefix
        }
        proposals = [proposal for _, proposal in proposed]
        if reverser:
            self._reverser_keys.update(keys.values())
            for index, text in zip(keys, get_or_compute("reverse", list(keys.values()), reverser.reverse), strict=True):
                proposals[index] = replace(proposals[index], hypothesis=text)
        if isinstance(reverser, ChatReverser):
            sources = {index: (case.hypothesis,) for index, (case, one) in enumerate(proposed) if one is PARAPHRASE}
            self._reverser_keys.update(sources.values())
            for index, text in zip(
                sources, get_or_compute("paraphrase", [*sources.values()], reverser.paraphrase), strict=True
            ):
                edit = Edit(*sources[index], "had a chat model reword the input", is_exact=False)
                proposals[index] = replace(PARAPHRASE, hypothesis=text, edit=edit)
        return proposals

    def _charge_reversals(self, proposed: Proposed) -> Proposed:
        """Charge for each hypothesis that the audited model must write. Drop those that could not then be asked."""
        if not self._reverser_cost:
            return proposed
        affordable, planned = [], dict.fromkeys((id(case) for case, _ in proposed), 0)
        for case, proposal in proposed:
            write_cost, ask_cost = int(not proposal.hypothesis), int(proposal.row is None)
            if planned[id(case)] + write_cost + ask_cost <= self._get_remaining_budget(case):
                planned[id(case)] += ask_cost
                case.query_count += write_cost
                affordable.append((case, proposal))
        return affordable

    def _select_proposals(self, proposed: Proposed) -> Iterator[tuple[Case, Proposal]]:
        """Charge for and yield the proposals whose hypothesis is new, valid and within the budget."""
        proposed = self._charge_reversals(proposed)
        asked: dict[int, set[str]] = {}
        for (case, _), proposal in zip(proposed, self.generate_reverse_hypotheses(proposed), strict=True):
            if proposal.aim and proposal.aim not in case.aims:
                case.aims.append(proposal.aim)
            if id(case) not in asked:
                asked[id(case)] = {tokenize(answer.hypothesis) for answer in case.answers}
            seen, tokens, cost = asked[id(case)], tokenize(proposal.hypothesis), int(proposal.row is None)
            is_valid = (proposal.edit and proposal.edit.is_exact) or self.strategy.is_valid_input(proposal.hypothesis)
            if is_valid and tokens not in seen and cost <= max(0, self._get_remaining_budget(case)):
                seen.add(tokens)
                case.query_count += cost
                yield case, proposal

    def _find_contradictions(self, groups: Sequence[Group]) -> list[list[Contradiction]]:
        return list(map(_mark_changed_decisions, groups, self.judge.find_contradictions(groups)))

    def compare_answers(self, case: Case, a: Answer, b: Answer) -> list[Contradiction]:
        """Return the contradictions between two answers to inputs of `case`."""
        edits = {text: edit for text, edit in case.edits.items() if (edit.source, text) == (a.hypothesis, b.hypothesis)}
        return self._find_contradictions([Group([a, b], 0, case.premise, edits)])[0]

    def reproduce_contradiction(self, case: Case, contradiction: Contradiction) -> Contradiction | None:
        """Query both hypotheses unbatched, and return the contradiction between those answers, if any."""
        unbatched = [
            self.model.get_unbatched_answer(case.premise, answer) for answer in (contradiction.a, contradiction.b)
        ]
        if unbatched == [contradiction.a, contradiction.b]:
            return contradiction
        return min(self.compare_answers(case, *unbatched), key=lambda one: one.echoed, default=None)

    def _add_pairs(self, case: Case, contradictions: Sequence[Contradiction]) -> None:
        """Add the `contradictions` that are reportable and reproducible to the pairs of `case`."""
        for contradiction in sorted(contradictions, key=lambda one: one.echoed):
            if not contradiction.edit and not self.strategy.is_reportable(case, contradiction):
                continue
            case.potential_pairs += 1
            echo_count = len(case.pairs) - len(case.unechoed_pairs)
            if not case.is_new(contradiction) or (contradiction.echoed and echo_count >= MAX_ECHOES):
                continue
            confirmed: Contradiction | None = contradiction
            if self._confirms_pairs:
                unconfirmed = {contradiction.a.hypothesis, contradiction.b.hypothesis} - case.confirmed
                if case.query_count + len(unconfirmed) > self.budget:
                    continue
                case.query_count += len(unconfirmed)
                case.confirmed |= unconfirmed
                confirmed = self.reproduce_contradiction(case, contradiction)
            if confirmed is None:
                case.unreproduced += 1
            elif case.is_new(confirmed):
                index = case.answers.index(contradiction.b)
                rows = case.row, case.attempts[index].row or case.row
                case.add_pair(
                    confirmed.to_pair(case.premise, rows, own=contradiction.a is case.original, queries=index + 1)
                )

    def _run_round(self, cases: Sequence[Case], proposed: Proposed) -> None:
        """Query the proposals, and the input of each new case. Then judge the answers."""
        judged_count = [len(case.attempts) for case in cases]
        selected = [(case, Proposal("input", hypothesis=case.hypothesis)) for case in cases if not case.attempts]
        for case, _ in selected:
            case.query_count += 1
        selected += self._select_proposals(proposed)
        self.model.record_edits({(case.premise, one.hypothesis): one.edit for case, one in selected if one.edit})
        answers = self.model.get_answers([(case.premise, proposal.hypothesis) for case, proposal in selected])
        for (case, one), answer in zip(selected, answers, strict=True):
            case.attempts.append(Attempt(one.origin, one.aim, answer, one.target, one.edit, one.row))
        groups = [
            Group(case.answers, count, case.premise, case.edits, self.strategy.compares_only_with_original)
            for case, count in zip(cases, judged_count, strict=True)
        ]
        for case, contradictions in zip(cases, self._find_contradictions(groups), strict=True):
            case.compared = set(self.judge.select_comparable(case.answers))
            self._add_pairs(case, contradictions)

    def run(self, cases: Sequence[Case]) -> Iterator[tuple[int, int]]:
        """Search `cases` in place. After each round, yield how many have been started and how many are finished."""
        started_count = 0
        active: list[tuple[Case, Iterator[list[Proposal]]]] = []
        while active or started_count < len(cases):
            continuing, proposed = [], []
            for case, rounds in active:
                proposals = next(rounds, None) if self._get_remaining_budget(case) > 0 else None
                if proposals is not None:
                    continuing.append((case, rounds))
                    proposed += [(case, proposal) for proposal in proposals]
            new = cases[started_count : started_count + MAX_ACTIVE_CASES - len(continuing)]
            self.model.record_rows(new)
            self._run_round([*(case for case, _ in continuing), *new], proposed)
            active = continuing + [(case, self.strategy.propose_rounds(case)) for case in new]
            started_count += len(new)
            yield started_count, started_count - len(active)
