"""The study report as one HTML document."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from bnf.errors import InputError
from bnf.study.analysis import Analysis, Cohort
from bnf.study.feedback import final_marks, final_ratings, read_feedback
from bnf.study.log import Row
from bnf.study.participants import get_study_directory, read_records
from bnf.study.store import Store
from bnf.viz.figures import render_figures
from bnf.viz.study.paper import format_list
from bnf.viz.study.results import plot_differences, render_results
from bnf.viz.templating import macros, render_template

MAX_COMMENTS = 200
"""The number of most recent feedback comments that the report lists."""
_PERSON_COLUMNS = ["participant", "role", "status", "code", "comment", "purpose"]


def _describe_differences(cohort: Cohort, reference: Cohort) -> str:
    """List the keys in which the design of `cohort` differs from that of `reference`."""
    if cohort is reference:
        return ""
    if cohort.design is None or reference.design is None:
        return "not recorded"
    values, reference_values = cohort.design.dump_measurement_keys(), reference.design.dump_measurement_keys()
    # `repr` is sensitive to the order of the questions, which decides the primary outcome.
    return format_list([key for key in values if repr(values[key]) != repr(reference_values[key])])


def _tabulate_designs(cohorts: Sequence[Cohort]) -> Iterator[list[object]]:
    for cohort in cohorts:
        first_day = min(record.events[0].time for record in cohort.records).date()
        differences = _describe_differences(cohort, cohorts[0])
        yield [cohort.id, first_day, len(cohort.records), len(cohort.included), differences]


def _group_ratings_by_tab(feedback: Sequence[Row]) -> dict[str, list[float]]:
    ratings = defaultdict(list)
    for row in final_ratings(feedback):
        if re.fullmatch(r"[1-5](\.0)?", row["rating"]):  # pandas saves 4 as "4.0" in a column with empty cells.
            ratings[row["tab"]].append(float(row["rating"]))
    return ratings


def render_report(study_name: str, analysis: Analysis, feedback: Sequence[Row]) -> str:
    """Render the report as a self-contained HTML document."""
    cohorts = [cohort for cohort in analysis.cohorts if cohort.included]
    figures = render_figures([plot_differences(cohort) for cohort in cohorts])
    unknown_parameters = [f"“{name}” ({count})" for name, count in analysis.unknown_parameters.most_common()]
    body = render_template(
        "viz/study/report.html",
        analysis=analysis,
        unknown_parameters=format_list(unknown_parameters),
        design_rows=list(_tabulate_designs(analysis.cohorts)),
        cohort_results=zip(cohorts, map(render_results, cohorts, figures), strict=True),
        people=analysis.people.reindex(columns=_PERSON_COLUMNS).fillna("").to_dict("records"),
        ratings_by_tab=_group_ratings_by_tab(feedback),
        mark_counts=Counter(final_marks(feedback)),
        comments=[row for row in feedback if row["comment"].strip()][-MAX_COMMENTS:],
    )
    return str(macros.render_page(f"Study report: {study_name}", body))


def read_report(store: Store, study_name: str) -> tuple[str, Analysis]:
    """Read a study's logs and the tabs' feedback, and return the HTML report with its analysis."""
    directory = get_study_directory(store, study_name)
    if not directory.exists() and (others := sorted(other.name for other in directory.parent.glob("*"))):
        raise InputError(
            f"There are no logs of “{study_name}”, only of {', '.join(others)}. Name its file with --study."
        )
    problems: list[str] = []
    records = read_records(directory, problems)
    feedback = read_feedback(store.folder, problems)
    analysis = Analysis(records, problems)
    return render_report(study_name, analysis, feedback), analysis
