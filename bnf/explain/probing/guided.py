"""Our attack for tasks other than NLI, where only the user's rows define what a valid input is."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from bnf import limits
from bnf.explain.judging.inverted_index import InvertedIndex
from bnf.explain.judging.rulebook import Rules, substitute_words
from bnf.explain.judging.statements import extract_statements
from bnf.explain.judging.tokens import tokenize
from bnf.explain.probing.edits import ASIDES, propose_edits
from bnf.explain.probing.grammar import build_sentence, negate_statement
from bnf.explain.probing.search import PARAPHRASE, Proposal
from bnf.explain.results import Case, Contradiction

MAX_ROUNDS = 8
AIMS_PER_ROUND = 4
SWAPS_PER_ROUND = 3
MAX_OTHER_ROWS = 8
"""How many earlier rows with the same context each row is compared with."""


class GuidedStrategy:
    """Compares a row's answer with those to its edits, to similar rows, and to the reverser's inputs."""

    compares_only_with_original = True

    def __init__(self, rules: Rules, *, has_reverser: bool) -> None:
        self._rules, self._has_reverser = rules, has_reverser
        self._rows_by_context: dict[str, InvertedIndex[Case]] = defaultdict(InvertedIndex)

    def is_valid_input(self, hypothesis: str) -> bool:
        """See `Strategy`. An input need not be a sentence."""
        return 0 < len(hypothesis) <= limits.MAX_INPUT_LENGTH

    def is_reportable(self, case: Case, contradiction: Contradiction) -> bool:
        """See `Strategy`. Every contradiction within one context does."""
        return True

    def _propose_other_rows(self, case: Case) -> list[Proposal]:
        inverted_index = self._rows_by_context[case.premise]
        others: Sequence[Case] = inverted_index.rank_items(case.hypothesis, MAX_OTHER_ROWS)[:MAX_OTHER_ROWS]
        inverted_index.add_item(case, case.hypothesis)
        return [Proposal("other row", hypothesis=other.hypothesis, row=other.row) for other in others]

    def _propose_swaps(self, case: Case) -> Iterator[Proposal]:
        for origin, substitutes in (("opposite", self._rules.opposites), ("noun swap", self._rules.swaps)):
            for tokens in substitute_words(tokenize(case.hypothesis), substitutes):
                yield Proposal(origin, hypothesis=build_sentence(tokens))

    def _list_aims(self, case: Case) -> list[str]:
        """The same reason may come back with another decision, and its opposite may come back for the same facts."""
        is_usable = self._has_reverser and case.original.parsed
        statements = extract_statements(case.original.explanation, self._rules) if is_usable else ()
        return list(dict.fromkeys(aim for one in statements for aim in (negate_statement(one), one.text)))

    def propose_rounds(self, case: Case) -> Iterator[list[Proposal]]:
        """See `Strategy`. The first round needs no reverser."""
        asides = ASIDES if self._rules.probes.asides is None else self._rules.probes.asides
        yield [*self._propose_other_rows(case), *propose_edits(case.hypothesis, asides)]
        sample_counts, swaps, aims = Counter[str](), self._propose_swaps(case), self._list_aims(case)
        for round_index in range(MAX_ROUNDS):
            selected = sorted(aims, key=sample_counts.__getitem__)[:AIMS_PER_ROUND]
            proposals = [PARAPHRASE] if round_index == 0 else []
            proposals += (Proposal("reversal", aim, sample_counts[aim]) for aim in selected)
            proposals += islice(swaps, SWAPS_PER_ROUND)
            sample_counts.update(selected)
            if case.unechoed_pairs or not proposals:
                return
            yield proposals
