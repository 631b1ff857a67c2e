"""Several simulated visitors at once, over HTTP."""

from itertools import islice

from bnf.ui import queues
from tests.visitors import Crowd, Visitor


def test_visitors_get_their_own_results_and_no_rating_is_lost(app):
    crowd = Crowd(app, visitors=5, seconds=0, pause=0)
    assert (crowd.errors, [len(times) for times in crowd.latencies.values()]) == ([], [5] * 4)


def test_table_searches_delay_no_title_check_and_end_when_their_pages_close(app, tmp_path):
    rows = [f"{count} dogs run.,An animal runs.\n" for count in range(200)]
    (tmp_path / "many.csv").write_text("premise,hypothesis\n" + "".join(rows))
    others = [Visitor(app.url) for _ in range(queues.AUDIT_TABLES.max_concurrency + 2)]
    pages = [
        other.stream_messages("search_file", other.upload(tmp_path / "many.csv"), "full", "search") for other in others
    ]
    for page in pages:
        next(page)
    next(message for message in pages[-1] if message["rank"] == 1)
    visitor = Visitor(app.url)
    assert visitor.call("check_title", "The littllle things", "hidden", None)[0]["corrected"] == "The little things"
    for page in pages:
        page.close()
    search = visitor.stream_messages("search_shown", "snowboarding", False, "paper")
    # Gradio sends one estimation a second. Uncancelled, those searches would block this one for minutes.
    assert "process_starts" in (message["msg"] for message in islice(search, 30))
    search.close()
