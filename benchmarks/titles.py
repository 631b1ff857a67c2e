"""Detection, correction and false alarms of the title check, beside other spell checkers."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from difflib import SequenceMatcher
from itertools import batched, chain
from pathlib import Path

import numpy as np
from tqdm import tqdm

from benchmarks import title_sets
from benchmarks.common import create_parser, format_proportion, print_table
from benchmarks.title_peers import correct_with_peers, flag_with_dictionaries, report_peers
from benchmarks.title_sets import TitlePair, collect_texts, keep_alphanumerics, sample_items
from bnf.core import calibrate_threshold
from bnf.injection.words import TEXT_BATCH_SIZE
from bnf.text.words import find_word_spans, normalize_word
from bnf.title.check import load_checker
from bnf.title.results import TitleCheck

FALSE_ALARM_RATE = 0.05
BOOTSTRAP_SAMPLES = 2000
Checks = dict[str, TitleCheck]
Metric = Callable[[TitlePair], bool | None]
"""Returns None for a pair to which it does not apply."""


def _create_metrics(checks: Checks, pairs: Sequence[TitlePair]) -> dict[str, Metric]:
    threshold = np.quantile([checks[pair.original].itr for pair in pairs], FALSE_ALARM_RATE)

    def flags_error(pair: TitlePair) -> bool | None:
        check = checks[pair.corrupted]
        return None if check.ok else any(pair.overlaps_error(word.span) for word in check.flagged)

    def is_restored(pair: TitlePair) -> bool | None:
        check = checks[pair.corrupted]
        has_same_letters = keep_alphanumerics(check.corrected) == keep_alphanumerics(pair.original)
        return None if check.ok else has_same_letters and not TitlePair(pair.original, check.corrected).changes

    def ranks_error_lowest(pair: TitlePair) -> bool:
        [index] = checks[pair.corrupted].diagnosis.weakest
        return pair.overlaps_error(find_word_spans(pair.corrupted)[index])

    return {
        "Flagged by ITR alone, at 5% false alarms": lambda pair: checks[pair.corrupted].itr < threshold,
        "The lowest-ITR word is the wrong word": ranks_error_lowest,
        "Flagged by the verdict": lambda pair: not checks[pair.corrupted].ok,
        "The wrong word is flagged, among those": flags_error,
        "First suggestions restore the title, among those": is_restored,
        "False alarms of the verdict on the originals": lambda pair: not checks[pair.original].ok,
    }


def _format_macro_average(metric: Metric, pairs: Sequence[TitlePair]) -> str:
    """Average over word pairs, so that a few frequent ones do not dominate."""
    outcomes = defaultdict(list)
    for pair in pairs:
        if (outcome := metric(pair)) is not None:
            outcomes[pair.word_pair].append(outcome)
    return f"{np.mean(list(map(np.mean, outcomes.values()))):.1%}"


def report_paper_pairs(checks: Checks, sets: dict[str, list[TitlePair]]) -> None:
    """Print each metric on the paper's sets, with one column per set."""

    def is_separated(pair: TitlePair) -> bool:
        return checks[pair.original].itr > checks[pair.corrupted].itr

    columns = {}
    for name, pairs in sets.items():
        errors = [pair for pair in pairs if pair.is_error]
        metrics = _create_metrics(checks, errors)
        columns[name] = [f"{len(pairs)} ({len(errors)})", format_proportion(map(is_separated, pairs))]
        columns[name] += [
            format_proportion(one for one in map(metric, errors) if one is not None) for metric in metrics.values()
        ]
        if name == "confusion":
            averages = [_format_macro_average(metric, errors) for metric in (is_separated, *metrics.values())]
            columns["confusion, by word pair"] = [str(len({pair.word_pair for pair in errors})), *averages]
    labels = ["Pairs (errors, used from the third row on)", "Separated by ITR alone", *metrics]
    print_table(["Metric", *columns], zip(labels, *columns.values(), strict=True))


def report_unseen(checks: Checks, sets: dict[str, list[TitlePair]], double_errors: list[tuple[str, int]]) -> None:
    """Print the results on held-out word pairs. Each proportion is of the whole set."""
    rows = []
    for name, pairs in sets.items():
        flagged = format_proportion(not checks[pair.corrupted].ok for pair in pairs)
        restored = [normalize_word(checks[pair.corrupted].corrected) == normalize_word(pair.original) for pair in pairs]
        rows.append([name, len(pairs), len({pair.word_pair for pair in pairs}), flagged, format_proportion(restored)])
    located = [
        any(word.span.overlaps(find_word_spans(text)[index]) for word in checks[text].flagged)
        for text, index in double_errors
    ]
    rows.append(["Common, beside another error", len(located), "", format_proportion(located), ""])
    print_table(["Unseen errors", "Texts", "Word pairs", "Flagged", "Restored"], rows)


def report_real_words(checks: Checks, pairs: list[TitlePair]) -> None:
    """Print the results on all sentences, and on those that Hunspell accepts, since some have further errors."""
    rejected = flag_with_dictionaries([pair.original for pair in pairs])["Hunspell"]
    rows = []
    for name, subset in (
        ("All", pairs),
        ("Hunspell accepts", [pair for pair in pairs if pair.original not in rejected]),
    ):
        clean_itrs = np.array([checks[pair.original].itr for pair in subset])
        thresholds = checks[pairs[0].original].word_threshold, calibrate_threshold(clean_itrs, FALSE_ALARM_RATE)
        for label, threshold in zip(("As shipped", "Set for 5% alarms"), thresholds, strict=True):
            flagged = [[word.span for word in checks[pair.corrupted].words if word.itr < threshold] for pair in subset]
            located = [any(map(pair.overlaps_error, spans)) for pair, spans in zip(subset, flagged, strict=True)]
            rows.append(
                [f"{name} ({len(subset)})", label, *map(format_proportion, (flagged, located, clean_itrs < threshold))]
            )
    print_table(["Sentences", "Threshold", "Flagged", "At the wrong word", "Alarms once corrected"], rows)


def report_false_alarms(checks: Checks, groups: dict[str, list[str]]) -> None:
    """Print the proportion of each group of clean titles that each checker flags."""
    peers = flag_with_dictionaries(list(chain(*groups.values())))
    rows = []
    for name, titles in groups.items():
        flagged = format_proportion(not checks[title].ok for title in titles)
        changed = format_proportion(checks[title].autocorrected != title for title in titles)
        rows.append(
            [
                name,
                len(titles),
                flagged,
                changed,
                *(f"{np.mean([title in one for title in titles]):.1%}" for one in peers.values()),
            ]
        )
    print_table(["False alarms", "Titles", "Flagged", "Changed unasked", *peers], rows)


def _find_token_edits(source: str, target: str) -> set[tuple[int, int, str]]:
    """Return the edits between two tokenized sentences, as (start, end, replacement), one per token if possible."""
    old, new, edits = source.split(), target.split(), set()
    for operation, start, end, new_start, new_end in SequenceMatcher(None, old, new, autojunk=False).get_opcodes():
        if operation != "equal" and end - start == new_end - new_start:
            edits |= {(index, index + 1, token) for index, token in enumerate(new[new_start:new_end], start)}
        elif operation != "equal":
            edits.add((start, end, " ".join(new[new_start:new_end])))
    return edits


def report_correction(pairs: list[TitlePair], outputs: dict[str, list[str]]) -> None:
    """Print word-level correction precision, recall and F1, with a 95% bootstrap interval over sentences."""
    resamples = np.random.default_rng(0).integers(len(pairs), size=(BOOTSTRAP_SAMPLES, len(pairs)))
    rows = []
    for method, texts in outputs.items():
        counts = []
        for pair, text in zip(pairs, texts, strict=True):
            proposed, expected = (_find_token_edits(pair.corrupted, target) for target in (text, pair.original))
            counts.append([len(proposed & expected), len(proposed), len(expected)])
        correct, proposed_count, expected_count = np.sum(counts, 0)
        totals = np.array(counts)[resamples].sum(1)
        low, high = np.quantile(2 * totals[:, 0] / totals[:, 1:].sum(1), [0.025, 0.975])
        f1 = f"{2 * correct / (proposed_count + expected_count):.3f} ({low:.2f}–{high:.2f})"
        rows.append([method, f"{correct / proposed_count:.3f}", f"{correct / expected_count:.3f}", f1])
    print_table([f"BEA, {len(pairs)} sentences", "Precision", "Recall", "F1"], rows)


def check_texts(texts: Sequence[str], weights: Path | None) -> Checks:
    """Check each distinct text once."""
    batches = list(batched(sorted(set(texts)), TEXT_BATCH_SIZE))
    return {check.text: check for batch in tqdm(batches) for check in load_checker(weights).check_batch(batch)}


def main(data: Path, weights: Path | None, limit: int | None, bea_limit: int | None) -> None:
    """Print all tables. The name titles and the real-word errors are never sampled."""
    clean = title_sets.load_clean_titles(data)
    unseen = title_sets.build_unseen_sets(data, list(chain(*clean.values())))
    paper = title_sets.load_paper_pairs(data, validation=False)
    clean, unseen, paper = (
        {name: sample_items(items, limit) for name, items in sets.items()} for sets in (clean, unseen, paper)
    )
    names, real_words = title_sets.load_name_titles(), title_sets.load_real_word_errors(data)
    clean |= names | {"All with a name, brand or borrowed word": list(chain(*names.values()))}
    double_errors = title_sets.add_second_errors(unseen["Human misspellings, common"])
    bea = title_sets.load_bea_pairs(data)[:bea_limit]  # The file is in random order.
    texts = [*chain(*clean.values()), *collect_texts([*paper.values(), real_words]), *dict(double_errors)]
    checks = check_texts(texts + [pair.corrupted for pair in chain(bea, *unseen.values())], weights)

    sources = [pair.corrupted for pair in bea]
    outputs = {
        "Back-N-Forth": [checks[text].corrected for text in sources],
        "Back-N-Forth, confident fixes only": [checks[text].autocorrected for text in sources],
    }
    report_correction(bea, outputs | correct_with_peers(sources))
    report_unseen(checks, unseen, double_errors)
    report_real_words(checks, real_words)
    report_false_alarms(checks, clean)
    report_paper_pairs(checks, paper)
    report_peers({text for text, check in checks.items() if not check.ok}, paper)


if __name__ == "__main__":
    parser = create_parser(__doc__, validation=False)
    parser.add_argument("--limit", type=int, help="a random sample of this size from each set of titles")
    parser.add_argument("--bea-limit", type=int, help="only this many BEA sentences")
    main(**vars(parser.parse_args()))
