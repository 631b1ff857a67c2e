"""Balanced assignment of counterbalancing cells to writers, and of story pairs to raters."""

import secrets
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta

from bnf.study.design import Design, Trial, build_cells, get_condition_order
from bnf.study.records import Record, SharedStory, collect_shared_stories

RATERS_PER_PAIR = 3
"""The number of raters assigned to a pair before the next is started, so that agreement can be measured."""

Pair = tuple[SharedStory, SharedStory]


def _occupies_cell(record: Record, design: Design) -> bool:
    """Return whether a participant is, or may still be, included in the analysis of `design`."""
    if record.is_rater or not record.is_attentive or record.design_id != design.fingerprint:
        return False
    idle_time = datetime.now(UTC) - record.events[-1].time
    return record.stage == "done" or idle_time < timedelta(minutes=design.abandoned_after_minutes)


def choose_cell(design: Design, records: Sequence[Record]) -> int:
    """Return the index of a cell with the fewest participants, not counting drop-outs and exclusions.

    A design may have more cells than participants. Ties are broken by the least used order of conditions, then by the
    least used combinations of prompt and condition, and then at random.
    """
    occupants = [record for record in records if _occupies_cell(record, design)]
    by_cell = Counter(record.consent["cell"] for record in occupants)
    by_order = Counter(get_condition_order(record.trials) for record in occupants)
    by_prompt = Counter[tuple[int, str]]()
    for record in occupants:
        by_prompt.update((trial.prompt, trial.condition) for trial in record.trials)

    def get_sort_key(cell: int, trials: list[Trial]) -> tuple[int, ...]:
        """Return the sort key of a cell. The minimum is chosen."""
        prompt_uses = sum(by_prompt[trial.prompt, trial.condition] for trial in trials)
        return by_cell[cell], by_order[get_condition_order(trials)], prompt_uses, secrets.randbits(16)

    sort_keys = [get_sort_key(cell, trials) for cell, trials in enumerate(build_cells(design))]
    return sort_keys.index(min(sort_keys))


def _form_pairs(stories: Iterable[SharedStory]) -> list[Pair]:
    """Pair the nth BNF story with the nth control story, for each design, prompt and control."""
    groups = defaultdict(list)
    for story in stories:
        groups[story.design.fingerprint, story.trial.prompt, story.trial.condition].append(story)
    pairs: list[Pair] = []
    for (design, prompt, condition), control_stories in groups.items():
        if condition != "bnf":
            pairs += zip(groups.get((design, prompt, "bnf"), []), control_stories, strict=False)
    return pairs


def choose_pairs(records: Sequence[Record], question: str, rater: str, count: int) -> list[list[str]]:
    """Return up to `count` shuffled pairs of story ids, with no repeated story and none written by `rater`."""
    assignment_counts = Counter[frozenset[str]]()
    for record in records:
        assignment_counts.update(map(frozenset, record.pairs))

    def get_sort_key(pair: Pair) -> tuple[int, ...]:
        """Return the sort key of a pair: fewest complete rounds of raters first, then the fullest current round."""
        full_rounds, partial_round = divmod(assignment_counts[frozenset(story.id for story in pair)], RATERS_PER_PAIR)
        return full_rounds, -partial_round, secrets.randbits(16)

    stories = collect_shared_stories(records).values()
    eligible = [story for story in stories if story.design.blind and story.design.blind.question == question]
    chosen, seen = [], set[str]()
    for pair in sorted(_form_pairs(eligible), key=get_sort_key):
        ids = [story.id for story in pair]
        if seen.isdisjoint(ids) and all(story.writer != rater for story in pair):
            seen.update(ids)
            secrets.SystemRandom().shuffle(ids)
            chosen.append(ids)
    return chosen[:count]
