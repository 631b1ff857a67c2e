"""The files of an audit's output directory."""

import json

from bnf.explain import output
from bnf.explain.changes import CHANGE_COLUMNS, Replay
from bnf.explain.results import PAIR_COLUMNS, Audit
from bnf.files.output import encode_csv
from bnf.viz.audit.figures import plot_funnel, plot_yield
from bnf.viz.audit.view import render_audit, render_audit_template
from bnf.viz.figures import render_figures


def render_report(audit: Audit) -> str:
    """Render a self-contained HTML document."""
    figures = [plot_funnel(audit)] if audit.method == "scan" else [plot_funnel(audit), plot_yield(audit)]
    summary = audit.summary
    for role, counts in summary.pop("usage").items():
        summary |= {f"{role} {name}": count for name, count in counts.items()}
    measures = [(name.replace("_", " "), value) for name, value in summary.items()]
    return render_audit_template(
        "report", audit=audit, view=render_audit(audit), figures=render_figures(figures), measures=measures
    )


def build_result_files(audit: Audit) -> dict[str, bytes]:
    """Return the content of each result file, by name."""
    files = {
        output.PAIRS: encode_csv(PAIR_COLUMNS, (list(pair.to_dict().values()) for pair in audit.pairs)),
        output.REPORT: render_report(audit).encode(errors="replace"),
        output.SUMMARY: f"{json.dumps(audit.summary, indent=2)}\n".encode(),
    }
    if isinstance(audit, Replay):
        rows = (list(change.to_dict().values()) for change in audit.ranked_changes)
        files[output.CHANGES] = encode_csv(CHANGE_COLUMNS, rows)
    return files
