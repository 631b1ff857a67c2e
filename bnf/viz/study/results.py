"""The report's results for one cohort: findings, figure, and the rows of the tables in results.html."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import plotly.graph_objects as go
from markupsafe import Markup

from bnf.errors import InputError
from bnf.study.analysis import Cohort
from bnf.study.analysis.blind import TIE
from bnf.study.analysis.planted import ERROR_OUTCOMES
from bnf.study.analysis.power import MEDIUM_EFFECT, analyze_power
from bnf.study.analysis.statistics import ALPHA, MIN_SAMPLE_SIZE, Comparison, compute_sample_size
from bnf.study.analysis.tables import DEMOGRAPHIC_PREFIX, IDLE_SECONDS, RATING_PREFIX
from bnf.study.design import build_cells, get_condition_order
from bnf.viz.figures import BLUE, GREY, apply_layout
from bnf.viz.study import paper
from bnf.viz.study.paper import CONDITION_LABELS, format_interval, format_p_value
from bnf.viz.templating import render_template

_TRANSPARENT = "rgba(0,0,0,0)"
FIGURE_HEIGHT = 260


def _describe_comparison(outcome: str, comparison: Comparison) -> tuple[str, bool]:
    """Return the finding as a sentence, and whether it is evidence that BNF is worse than the control."""
    finding = (
        f"With BNF, “{outcome}” was {comparison.mean:+.2f} points against {CONDITION_LABELS[comparison.name]}, "
        f"over {comparison.size} participants"
    )
    is_negative = (comparison.mean or 0) < 0
    if comparison.adjusted_p is None:
        return f"{finding}, whose differences do not vary and cannot be tested.", is_negative
    test = f"95% interval {format_interval(comparison)}; Holm p {format_p_value(comparison.adjusted_p)}"
    if comparison.adjusted_p >= ALPHA:
        return f"{finding} ({test}, not significant).", False
    return f"{finding} ({test}, significantly {'worse' if is_negative else 'better'}).", is_negative


def _compute_required_sample_size(cohort: Cohort) -> int:
    """Return the sample size for a medium effect: simulated if the design allows it, and analytic otherwise."""
    if cohort.design:
        with suppress(InputError):  # The design has too few planted errors for any gain to be a medium effect.
            return analyze_power(cohort.design).participants
    return compute_sample_size(MEDIUM_EFFECT, ALPHA / len(cohort.controls))


def _list_findings(cohort: Cohort) -> Iterator[tuple[str, bool]]:
    """Yield the planned comparisons of the primary outcome and any warnings, each with its `ok` flag."""
    comparisons = cohort.compare_with_controls(cohort.primary)
    participant_count = min(comparison.size for comparison in comparisons)
    if participant_count < MIN_SAMPLE_SIZE:
        yield (
            f"Too few participants to conclude anything: {participant_count} included; tests need {MIN_SAMPLE_SIZE}.",
            False,
        )
    else:
        required_count = _compute_required_sample_size(cohort)
        for comparison in comparisons:
            finding, is_worse = _describe_comparison(cohort.outcomes[0], comparison)
            yield finding, participant_count >= required_count and not is_worse
        if participant_count < required_count:
            warning = f"That is too few participants to rely on: a medium effect needs {required_count} for 80% power."
            yield warning, False
    if len(cohort.list_writer_versions()) > 1:
        yield f"The writer changed during the study: {', '.join(cohort.list_writer_versions())}.", False
    if cohort.trials[[RATING_PREFIX + name for name in cohort.outcomes]].isna().to_numpy().any():
        yield "The questions changed while these people took part.", False


def plot_differences(cohort: Cohort) -> go.Figure:
    """Plot each participant's difference in the primary outcome, with the mean and its confidence interval."""
    figure = go.Figure()
    for comparison in cohort.compare_with_controls(cohort.primary):
        name = f"BNF less {CONDITION_LABELS[comparison.name]}"
        points = {"boxpoints": "all", "pointpos": 0, "jitter": 0.6, "marker_color": GREY}
        # Only a box trace can jitter its points, so one is drawn with a transparent box.
        figure.add_box(x=comparison.differences, name=name, line_color=_TRANSPARENT, fillcolor=_TRANSPARENT, **points)
        half_width = [(comparison.interval[1] - comparison.interval[0]) / 2] if comparison.interval else []
        marker = {"color": BLUE, "size": 12}
        figure.add_scatter(x=[comparison.mean], y=[name], error_x={"array": half_width}, mode="markers", marker=marker)
    figure.update_xaxes(title=f"Difference in “{Markup.escape(cohort.outcomes[0])}”")
    figure.update_yaxes(autorange="reversed")
    figure.update_layout(showlegend=False)
    return apply_layout(figure, FIGURE_HEIGHT)


def _tabulate_planted_errors(cohort: Cohort) -> Iterator[list[object]]:
    for condition in cohort.conditions:
        trials = cohort.select_trials(condition)
        planted, clean = trials[trials["planted"]], trials[~trials["planted"]]
        flagged = planted[planted["asked_about_title"]]
        outcome_counts = Counter(planted["title_fix"])
        yield [
            CONDITION_LABELS[condition],
            f"{flagged['prompt'].nunique()} of {planted['prompt'].nunique()}",
            f"{clean['asked_about_title'].sum()} of {len(clean)}",
            len(planted),
            *(outcome_counts[outcome] for outcome in ERROR_OUTCOMES),
        ]


def _count_condition_orders(cohort: Cohort) -> Counter[str]:
    orders = (get_condition_order(record.trials) for record in cohort.included)
    return Counter(", ".join(CONDITION_LABELS[condition] for condition in order) for order in orders)


def _tabulate_prompts(cohort: Cohort) -> Iterator[list[object]]:
    for (prompt, title), trials in cohort.trials.groupby(["prompt", "given_title"]):
        story_counts = Counter(trials["condition"])
        yield [prompt, title, *(story_counts[condition] for condition in cohort.conditions)]


def _tabulate_demographics(cohort: Cohort) -> Iterator[list[object]]:
    for column in cohort.people:
        if column.startswith(DEMOGRAPHIC_PREFIX):
            answer_counts = Counter(answer or "not given" for answer in cohort.people[column])
            summary = "; ".join(f"{answer}: {count}" for answer, count in sorted(answer_counts.items()))
            yield [column.removeprefix(DEMOGRAPHIC_PREFIX), summary]


def render_results(cohort: Cohort, figure_html: str) -> Markup:
    """Render the results of a cohort with included participants. `figure_html` embeds `plot_differences`."""
    return render_template(
        "viz/study/results.html",
        cohort=cohort,
        paper=paper,
        findings=_list_findings(cohort),
        figure=Markup(figure_html),
        planted_error_rows=_tabulate_planted_errors(cohort),
        order_counts=_count_condition_orders(cohort),
        prompt_rows=_tabulate_prompts(cohort),
        demographic_rows=list(_tabulate_demographics(cohort)),
        cell_count=len(build_cells(cohort.design)) if cohort.design else None,
        condition_labels=[CONDITION_LABELS[condition] for condition in cohort.conditions],
        error_outcomes=ERROR_OUTCOMES,
        idle_seconds=IDLE_SECONDS,
        tie=TIE,
    )
