from dataclasses import replace
from itertools import islice

import pandas as pd
import pytest

from bnf.explain.audit import Auditor
from bnf.explain.changes import Change
from bnf.explain.data import build_table
from bnf.explain.results import Audit
from bnf.study.feedback import Feedback, final_marks, read_feedback
from bnf.study.store import Store
from bnf.ui.tabs.audit.resumable import ResumableSearch
from bnf.viz.audit.view import render_hardening, render_hardening_offer
from tests.ui.test_stopped_search import build_case_with_pair


def test_a_resumed_search_has_the_same_result_and_repeats_no_query():
    asked = []

    def model(premise, hypothesis):
        asked.append(hypothesis)
        return "entailment", hypothesis

    auditor, table = (
        Auditor(model, budget=12, judge="templates"),
        build_table([("A worker sweeps a street.", "A worker is sweeping.")]),
    )
    uninterrupted = auditor.run(table)
    all_queries, asked[:] = list(asked), []
    search = ResumableSearch(table, "full")
    first_run = search.run(auditor)
    [before] = islice(first_run, 1)
    first_run.close()
    assert 0 < len(asked) < len(all_queries)
    first, *_, last = search.run(auditor)
    assert (first, last.audit.pairs, asked) == (before, uninterrupted.pairs, all_queries)


def test_a_pair_has_one_id_in_any_row_and_order_so_a_second_mark_replaces_the_first(tmp_path):
    [pair] = build_case_with_pair(1, "It moves.").pairs
    moved = replace(pair, a=pair.b, b=pair.a, clause_a=pair.clause_b, clause_b=pair.clause_a, row_a=7, row_b=7)
    reworded = replace(pair, a=replace(pair.a, explanation="Dog 1 is a kind of pet."))
    assert moved.id == pair.id
    assert len({pair.id, reworded.id, replace(pair, premise="A cat runs.").id}) == 3
    feedback = Feedback(Store(tmp_path))
    feedback.mark_pair(pair.to_dict(), true=True, judge="one visitor")
    feedback.mark_pair(moved.to_dict(), true=False, judge="one visitor")
    assert final_marks(read_feedback(tmp_path)) == ["false inconsistency"]


@pytest.mark.slow
def test_an_uploaded_scan_of_questions_allows_different_decisions_for_different_facts():
    questions = [f"I bought it {days} days ago. Can I return it?" for days in (45, 20)]
    answers = ["No, your order is not eligible.", "Yes, your order is eligible."]
    rows = pd.DataFrame({"premise": "Returns take 30 days.", "hypothesis": questions, "explanation": answers})
    *_, progress = ResumableSearch(build_table(rows), "full", is_scan=True).run(Auditor())
    assert progress.audit.outcome == "nothing found"


def test_the_hardening_view_shows_the_offer_the_changes_and_the_new_search_with_escaped_text():
    case = build_case_with_pair(1, "It <moves>.")
    audit, [pair] = Audit("full", "fake", [case], 0), case.pairs
    changes = [Change("remaining", pair, (pair.a, pair.b), (pair.a, pair.b))]
    assert "Try the hardened model" in render_hardening_offer({"ticket": "secret"})
    assert "Searching the hardened model" in render_hardening(audit, changes)
    html = render_hardening(audit, changes, audit)
    for expected in ("Remaining:", "still finds", "Pair 1 of the hardened model", "It &lt;moves&gt;."):
        assert expected in html
