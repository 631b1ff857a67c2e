"""The part of the tab that shows a search's result, with its buttons."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import gradio as gr
from markupsafe import Markup

from bnf.errors import BnfError, InputError
from bnf.explain.cache import QueryCache
from bnf.explain.changes import Change, Status
from bnf.explain.results import PAIR_COLUMNS, Audit, Pair
from bnf.files.output import BOM, format_csv
from bnf.runtime.concurrency import get_last
from bnf.ui import queues
from bnf.ui.components import (
    FORWARD_CHOICE_SCRIPT,
    PRIVATE_EVENT,
    Updates,
    add_error_display,
    add_result_view,
    add_stop_button,
    read_script,
)
from bnf.ui.services import LazyModel, Services
from bnf.ui.tabs.audit.resumable import RecentSearches, ResumableSearch
from bnf.viz.audit.figures import plot_funnel
from bnf.viz.audit.view import render_audit, render_hardening, render_hardening_offer
from bnf.viz.templating import macros, render_template

if TYPE_CHECKING:
    from bnf.explain.audit import Auditor, Progress
    from bnf.explain.models.explainers import Explainer

VIEW_ID = "audit-result"
MAX_MARK_CHARACTERS = 20_000
"""Of a mark as JSON, with its pair. A model that is not ours may give long explanations."""


def _can_be_stored(mark: Any) -> bool:
    pair = mark.get("pair") if isinstance(mark, dict) else None
    return isinstance(pair, dict) and set(pair) == set(PAIR_COLUMNS) and len(json.dumps(mark)) <= MAX_MARK_CHARACTERS


def _add_markable_view(services: Services) -> gr.HTML:
    """Add the view of a search, whose pairs can be marked true or false."""

    def mark_pair(mark: Any) -> dict[str, str]:
        if not _can_be_stored(mark):
            return {"error": "That pair cannot be stored, so your mark was not saved."}
        try:
            stored = services.feedback.mark_pair(mark["pair"], true=bool(mark.get("true")), judge=mark.get("judge"))
        except BnfError as error:
            return {"error": str(error)}
        return {"state": "saved" if stored else "waiting"}

    scripts = [FORWARD_CHOICE_SCRIPT, read_script("marks.js"), read_script("ticket.js"), read_script("folds.js")]
    return add_result_view(VIEW_ID, js_on_load="\n".join(scripts), server_functions=[mark_pair])


def _describe_progress(progress: "Progress") -> str:
    if progress.total == 1:
        return "not finished yet."
    return f"{progress.finished:,} of {progress.total:,} inputs done."


def _load_hardened() -> "Explainer":
    from bnf.explain.models.shipped import load_hardened

    return load_hardened()


def _replay_pair(pair: Pair, auditor: "Auditor") -> Change:
    """Query the model of `auditor` with both hypotheses of `pair`, and judge whether the contradiction remains."""
    from bnf.explain.judging.judge import Group

    explainer = auditor.create_explainer()
    answers = dict(explainer.explain([(pair.premise, side.hypothesis) for side in (pair.a, pair.b)]))
    after = (answers[0], answers[1])
    judge = auditor.build_judge("full", explainer.name, QueryCache())
    status: Status = "fixed"
    if judge.find_contradictions([Group(after)])[0]:
        status = "remaining"
    elif not judge.select_comparable(after):  # An abstention does not fix a pair.
        status = "could not tell"
    return Change(status, pair, (pair.a, pair.b), after)


class ResultPanel:
    """A row of buttons above the view, so that new results do not move them."""

    def __init__(self, services: Services) -> None:
        self._services = services
        self._hardened_explainer = LazyModel("Hardened explainer", _load_hardened)  # It takes 0.6 GB.
        self.recent = RecentSearches()
        with gr.Row(elem_id="audit-buttons"):
            self.stop = add_stop_button()
            self.resume = gr.Button("Resume the last search", size="sm", elem_id="audit-resume")
            download = gr.Button("Download the pairs", size="sm", elem_id="audit-download")
        download.click(None, js="() => window.bnfDownloadPairs()", **PRIVATE_EVENT)
        self.error_display = add_error_display()
        self.view = _add_markable_view(services)
        self.funnel = gr.Plot(show_label=False, container=False, visible=False, elem_id="audit-funnel", render=False)

    def _render_search(self, search: ResumableSearch, audit: Audit, progress: str | None = None) -> Markup:
        pairs = search.list_pairs(audit)
        record = {
            "summary": audit.summary,
            "pairs": [pair.to_dict() for pair in pairs],
            "inputs": search.inputs,
            "finished": progress is None,
        }
        lines = [(pair.id, format_csv([list(pair.to_dict().values())]).removesuffix("\r\n")) for pair in pairs]
        csv = {"header": BOM + ",".join(PAIR_COLUMNS), "rows": lines}
        view = render_audit(audit, progress, pairs=pairs, is_markable=self._services.store.durable)
        return render_template("ui/tabs/audit/results.html", search=search, view=view, record=record, csv=csv)

    def _can_try_hardened(self, search: ResumableSearch) -> bool:
        """Return whether `search` is of one input, found a verified pair, and audited the shipped explainer."""
        settings = self._services.settings
        is_shipped_model = settings.model is None and settings.weights is None
        has_verified_pair = search.method == "full" and bool(search.audit.unechoed_pairs)
        return is_shipped_model and search.source is None and has_verified_pair

    def show_finished(self, search: ResumableSearch) -> Updates:
        """Return the updates that display the finished `search`."""
        self.recent.add_search(search)
        view = self._render_search(search, search.audit)
        if self._can_try_hardened(search):
            view += render_hardening_offer({"ticket": search.ticket})
        return {self.view: view, self.funnel: gr.update(value=plot_funnel(search.audit), visible=True)}

    def run_search(self, search: ResumableSearch) -> Iterator[Updates]:
        """Run `search`, and yield the updates that display its progress."""
        self.recent.add_search(search)
        for progress in queues.throttle_updates(search.run(self._services.auditor())):
            yield {
                self.view: self._render_search(search, progress.audit, _describe_progress(progress)),
                self.funnel: gr.update(visible=False),
            }
        yield self.show_finished(search)

    def run_hardened(self, search: ResumableSearch) -> Iterator[Updates]:
        """Yield updates that display the finished `search`, and below it the same input on the hardened model."""
        if not self._can_try_hardened(search):
            raise InputError("The hardened model can be tried only on one input for which a pair was found.")
        before = search.audit
        view = self._render_search(search, before)
        yield {self.view: view + render_hardening(before, [])}
        auditor = replace(self._services.auditor(), model=self._hardened_explainer())
        changes = [_replay_pair(pair, auditor) for pair in before.unechoed_pairs]
        yield {self.view: view + render_hardening(before, changes)}
        after = get_last(ResumableSearch(search.table, search.method).run(auditor)).audit
        record = {"hardened": after.to_dict() | {"changes": [change.to_dict() for change in changes]}}
        yield {self.view: view + render_hardening(before, changes, after) + macros.render_record(record)}
