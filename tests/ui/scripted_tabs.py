"""The Title and Search tabs on scripted models, served from the test's own process."""

from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

import pytest

from bnf import limits
from bnf.text.words import find_word_spans
from bnf.title.results import Token, Word
from bnf.ui import server
from bnf.ui.services import Services, Settings
from bnf.ui.tabs import audit, title
from tests.servers import find_free_port
from tests.ui.actions import wait_for_result
from tests.ui.scripted_app import ScriptedChecker, ScriptedWriter
from tests.ui.test_stopped_search import EndlessAuditor


def check_title(text, level="hidden", reduction="inf", words=()):
    """`ScriptedChecker`'s result, with the scores and the unflagged words that the Title tab shows."""
    check = ScriptedChecker().check(limits.validate_text(text, "title", limits.MAX_TITLE_LENGTH), words)
    flagged_words = {word.span: word for word in check.words}
    words = [
        flagged_words.get(span)
        or Word(span.extract(check.text), span.start, span.end, 1.0, read_as=span.extract(check.text))
        for span in find_word_spans(check.text)
    ]
    tokens = [Token(f" {word.text}", -2.0, -0.1, word.itr) for word in words]
    diagnosis = SimpleNamespace(level=level, reduction=reduction, itr=0.5, ok=check.ok, threshold=0.9)
    return replace(check, words=words, tokens=tokens, diagnosis=diagnosis, word_threshold=0.9)


CHECKER = SimpleNamespace(
    check=check_title,
    check_many=lambda titles, words: (check_title(text, words=words) for text in titles),
    check_sentence=ScriptedChecker().check,
    check_batch=ScriptedChecker().check_batch,
    measure_story=ScriptedChecker().measure_story,
)


@contextmanager
def serve_scripted_tabs(data_directory, tabs=(title.TAB, audit.TAB)):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("BNF_DATA_DIR", str(data_directory))
        patch.setattr(server, "discover_tabs", lambda: tabs)
        services, port = Services(Settings()), find_free_port()
        services.checker, services.auditor = lambda: CHECKER, EndlessAuditor
        services.writer, services.models = ScriptedWriter, []
        blocks = server.build_app(services)
    server.launch(blocks, "127.0.0.1", port)
    yield SimpleNamespace(url=f"http://127.0.0.1:{port}", directory=services.store.folder)
    blocks.close()


@contextmanager
def open_title_tab(browser, url):
    """Yield a page with its first result. Loading the app takes longer than most tests, so a module shares one."""
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{url}/?tab=title")
        wait_for_result(page, "title-result")
        yield page
