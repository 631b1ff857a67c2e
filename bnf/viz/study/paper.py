"""Text for a paper: formatted statistics, the results table in LaTeX, and the methods paragraph."""

import math
from collections import Counter
from collections.abc import Sequence

from bnf.study.analysis import Cohort
from bnf.study.analysis.planted import is_real_word_error
from bnf.study.analysis.statistics import ALPHA, Comparison
from bnf.study.analysis.tables import IDLE_SECONDS, RATING_PREFIX
from bnf.study.design import Design, build_cells
from bnf.study.records import INATTENTIVE, INCLUDED

CONDITION_LABELS = {"bnf": "BNF", "none": "no check", "spellcheck": "spell checker"}
MISSING_VALUE = "–"
MIN_P_VALUE = 0.001
RESULTS_HEADER = (
    "Outcome",
    "Control",
    "n",
    "BNF: M (SD)",
    "Control: M (SD)",
    "Difference",
    "95% CI",
    "t",
    "dz",
    "p",
    "Holm p",
)
_LATEX_ESCAPES = str.maketrans({"_": r"\_", "%": r"\%", "<": "$<$", "–": "--", "-": "$-$"})


def format_number(value: float | None, digits: int = 2) -> str:
    """Format `value` with `digits` decimals, or as a dash if it is None or NaN."""
    return MISSING_VALUE if value is None or math.isnan(value) else f"{value:.{digits}f}"


def format_p_value(value: float | None) -> str:
    """Format `value` with three decimals, or as an upper bound if it is below `MIN_P_VALUE`."""
    return f"< {MIN_P_VALUE}" if value is not None and value < MIN_P_VALUE else format_number(value, 3)


def format_interval(comparison: Comparison) -> str:
    """Format the confidence interval as `[low, high]`."""
    bounds = comparison.interval
    return f"[{format_number(bounds[0])}, {format_number(bounds[1])}]" if bounds else MISSING_VALUE


def format_list(items: Sequence[str]) -> str:
    """Join `items` as in "a, b and c"."""
    return f"{', '.join(items[:-1])} and {items[-1]}" if len(items) > 1 else "".join(items)


def _format_mean_and_std(cohort: Cohort, column: str, condition: str) -> str:
    means = cohort.compute_participant_means(column, condition)
    return f"{format_number(means.mean())} ({format_number(means.std())})"


def tabulate_results(cohort: Cohort) -> list[list[str]]:
    """Return a row under `RESULTS_HEADER` for each outcome and control, the primary outcome first."""
    columns = {name: RATING_PREFIX + name for name in cohort.outcomes} | {"seconds on task": "seconds"}
    rows = []
    for outcome, column in columns.items():
        for comparison in cohort.compare_with_controls(column):
            row = [outcome, CONDITION_LABELS[comparison.name], str(comparison.size)]
            row += [_format_mean_and_std(cohort, column, condition) for condition in ("bnf", comparison.name)]
            row += [
                format_number(comparison.mean),
                format_interval(comparison),
                format_number(comparison.t),
                format_number(comparison.effect),
            ]
            rows.append([*row, format_p_value(comparison.p), format_p_value(comparison.adjusted_p)])
    return rows


def _format_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells).translate(_LATEX_ESCAPES) + r" \\"


def format_latex_table(cohort: Cohort) -> str:
    """Format the results table for LaTeX's booktabs package."""
    header, rows = RESULTS_HEADER, tabulate_results(cohort)
    alignment = "ll" + "r" * (len(header) - 2)  # Two columns of names, and then numbers.
    lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", _format_latex_row(header), r"\midrule"]
    lines += [_format_latex_row(row) for row in rows]
    lines += [r"\bottomrule", r"\end{tabular}"]
    return "\n".join(lines)


def _describe_participants(cohort: Cohort) -> str:
    others = Counter(record.status for record in cohort.records if record.status != INCLUDED)
    sentence = (
        f"Of {len(cohort.records)} people who consented and did not withdraw, {len(cohort.included)} were included"
    )
    if not others:
        return f"{sentence}."
    inattentive = others[INATTENTIVE]
    return f"{sentence}; {others.total() - inattentive} did not finish and {inattentive} failed the attention check."


def _describe_materials(design: Design) -> list[str]:
    planted = [prompt for prompt in design.prompts if prompt.planted]
    writing = design.writing
    sentences = [
        f"Prompts came from a pool of {len(design.prompts)}, of which {len(planted)} had an error planted in the title "
        f"({sum(map(is_real_word_error, planted))} of them real words).",
        f"The order of conditions was crossed with the prompt sets in {len(build_cells(design))} cells; each "
        "participant was given one of the emptiest, and cells left by drop-outs were filled again.",
        f"The least number of sentences in a story was {writing.least_sentences}, at least one of them by the model.",
    ]
    if writing.fixed:
        sentences.append(f"Participants could not change the {format_list(writing.fixed)}.")
    return sentences


def _describe_measures(cohort: Cohort) -> list[str]:
    statements = cohort.design.questions if cohort.design else {}
    primary, *secondary = (f"“{statements.get(name, name)}”" for name in cohort.outcomes)
    sentences = [f"After each story, participants rated {primary} (the primary outcome) on a 7-point scale."]
    if secondary:
        sentences.append(f"They also rated {format_list(secondary)} on the same scale.")
    sentences.append(f"Time on task leaves out pauses of more than {IDLE_SECONDS} seconds.")
    judgments = cohort.blind.judgments
    if cohort.design and cohort.design.blind and len(judgments):
        sentences.append(
            f"In a blind stage, {judgments['rater'].nunique()} raters saw pairs of other people's stories for one "
            f"prompt, with the intended title and no condition, and answered “{cohort.design.blind.question}”"
        )
    return sentences


def describe_methods(cohort: Cohort) -> str:
    """Return the methods paragraph as plain text, derived from the recorded design and the logs."""
    stories = len(cohort.records[0].trials) // len(cohort.conditions)
    conditions = format_list([CONDITION_LABELS[name] for name in cohort.conditions])
    sentences = [
        _describe_participants(cohort),
        f"In a within-subjects design, each wrote {stories} short {'story' if stories == 1 else 'stories'} with a "
        f"language model under each of {len(cohort.conditions)} conditions ({conditions}), which bore neutral names.",
        *(_describe_materials(cohort.design) if cohort.design else []),
        *_describe_measures(cohort),
        "Ratings were averaged within participant and condition, and BNF was compared with each other condition by a "
        f"two-sided paired t-test at α = {ALPHA}.",
    ]
    if len(cohort.controls) > 1:
        sentences.append(f"Holm's method corrected for the {len(cohort.controls)} planned comparisons.")
    if cohort.design and cohort.design.debrief:
        sentences.append("Participants were debriefed, and could then still withdraw.")
    return " ".join(sentences)
