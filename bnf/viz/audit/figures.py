"""An audit's funnel, and its yield against the queries spent."""

from bisect import bisect_right

import plotly.graph_objects as go

from bnf.explain.results import Audit
from bnf.viz.figures import BLUE, apply_layout


def plot_funnel(audit: Audit) -> go.Figure:
    """Plot the counts at each stage from the queries to the reported pairs."""
    summary = audit.summary
    explanations = set()
    for case in audit.cases:
        explanations |= {(case.premise, answer.explanation) for answer in case.answers}
    first_stage = "Rows" if audit.method == "scan" else "Queries"
    stages = {
        first_stage: summary["queries"] or summary["replies"],
        "Different reasons": len(explanations),
        "Clashes between two": summary["potential_pairs"],
        "Pairs and echoes": summary["pairs"],
        "Pairs": summary["unechoed_pairs"],
    }
    funnel = go.Funnel(y=list(stages), x=list(stages.values()), marker_color=BLUE)
    figure = go.Figure(funnel).update_layout(title="From the queries down to the pairs")
    return apply_layout(figure, height=260)


def compute_yield_curve(audit: Audit, max_queries: int) -> list[float]:
    """Return the fraction of inputs with a pair that is no echo, within 1, 2, ... `max_queries` queries."""
    queries_needed = []
    for case in audit.cases:
        if case.unechoed_pairs:
            queries_needed.append(min(pair.queries for pair in case.unechoed_pairs))
    queries_needed.sort()
    return [bisect_right(queries_needed, queries) / len(audit.cases) for queries in range(1, max_queries + 1)]


def plot_yield(audit: Audit) -> go.Figure:
    """Plot `compute_yield_curve`."""
    curve = compute_yield_curve(audit, max(len(case.attempts) for case in audit.cases))
    figure = go.Figure(go.Scatter(x=list(range(1, len(curve) + 1)), y=curve, line_color=BLUE))
    figure.update_xaxes(title="questions asked for each input")
    return apply_layout(figure.update_yaxes(title="inputs with a pair", tickformat=".0%"))
