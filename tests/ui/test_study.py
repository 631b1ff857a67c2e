"""Forty simulated participants on a simulated Space, whose store is rate-limited and stalls and whose disk is wiped.

Four begin in Chromium, and two of them finish there. The others send the page's requests themselves. The writer
and the title check are scripted.
"""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pandas as pd
from gradio_client import Client

from tests.hub import stand_in_hub
from tests.servers import find_free_port, wait_until
from tests.ui.participants import PHONE, BrowserParticipant, HttpParticipant, write_small_study
from tests.ui.scripted_app import serve_scripted_app

HTTP_PARTICIPANTS = [f"P{number:02}" for number in range(36)]
STEP_COUNT = 11


def build_query(name):
    return f"?PROLIFIC_PID={name}&STUDY_ID=study&SESSION_ID=session-{name}"


def finish_study(tab):
    """Returns the completion code."""
    tab.advance()
    wait_until(tab.get_completion_code, timeout=120)
    return tab.get_completion_code()


def finish_in_new_browser(app, query, resume_code):
    """In another browser, which has only the link and the resume code."""
    tab = HttpParticipant(app.url, query)
    tab.send("resume", resume_code)
    return finish_study(tab)


def finish_in_browser(tab, first_story):
    for number in range(first_story, 4):
        tab.write(number)
        tab.submit_and_rate()
    return tab.finish()


def test_forty_participants_finish_and_the_report_accounts_for_each(browser, tmp_path, bnf):
    design, port, codes = write_small_study(tmp_path / "study.toml"), find_free_port(), {}
    with ExitStack() as stack:
        hub = stack.enter_context(stand_in_hub())
        hub.stall_every = 9
        pool = stack.enter_context(ThreadPoolExecutor(6))
        lab, laptop, phone = (stack.enter_context(browser.new_context(**kind)) for kind in ({}, {}, PHONE))
        space = {"SPACE_ID": "someone/study", **hub.environment}

        with serve_scripted_app(tmp_path, port, design, **space) as app:
            assert not Client(app.url, verbose=False, analytics_enabled=False).view_api(return_format="dict")[
                "named_endpoints"
            ]

            def begin(number):
                """A quarter finish, and the restart finds the others at every stage."""
                tab = HttpParticipant(app.url, build_query(HTTP_PARTICIPANTS[number]))
                if number % 4 == 0:
                    codes[HTTP_PARTICIPANTS[number]] = finish_study(tab)
                    assert f"{codes[HTTP_PARTICIPANTS[number]]}".encode() in b"".join(hub.history[-1].values())
                tab.advance(until_step=number % STEP_COUNT)
                return tab

            begun = pool.map(begin, range(len(HTTP_PARTICIPANTS)))
            at_the_lab = BrowserParticipant(lab, app.url)
            lab_codes = [finish_in_new_browser(app, "", at_the_lab.begin())]
            at_the_lab.page.reload()
            at_the_lab.expect_heading(lab_codes[0])
            at_the_lab.press("Clear this computer for the next person")
            at_the_lab.begin()
            on_phone = BrowserParticipant(phone, f"{app.url}/{build_query('phone')}")
            on_phone.begin()
            on_phone.write(1)
            older = BrowserParticipant(laptop, f"{app.url}/{build_query('twice')}")
            resume_code = older.begin()
            newer = BrowserParticipant(laptop, f"{app.url}/{build_query('twice')}")
            newer.write(1)
            tabs = list(begun)
            app.process.terminate()  # As the Hub stops a Space.
            app.process.wait()
        shutil.rmtree(app.directory)

        with serve_scripted_app(tmp_path, port, design, **space) as app:

            def advance(name, tab):
                if int(name[1:]) % 3 == 0:  # The link is opened a second time, and the first tab then falls behind.
                    second_tab = HttpParticipant(app.url, tab.query, tab.storage)
                    assert second_tab.ticket == tab.ticket
                    second_tab.advance()
                    if tab.stage == "story":
                        tab.send("story_closed")
                code = finish_study(tab)
                assert codes.setdefault(name, code) == code

            finished = pool.map(advance, HTTP_PARTICIPANTS, tabs)
            lab_codes.append(finish_in_browser(at_the_lab, 1))
            on_phone.submit_and_rate()
            codes["phone"] = finish_in_browser(on_phone, 2)
            older.submit_and_rate()
            older.expect_heading("Story 2 of 3")
            laptop.close()
            codes["twice"] = finish_in_new_browser(app, build_query("twice"), resume_code)
            list(finished)
        shutil.rmtree(app.directory)  # The server was killed, so only what the codes promised is left.

        hub.stall_every = 0
        with hub.as_default:
            [people] = bnf("study", "report", "--study", design, "--out", tmp_path / "report", "--json").records

    assert people == {"consented": 40, "included": 40}
    payments = pd.read_csv(tmp_path / "report/participants.csv", dtype=str).set_index("participant")
    is_anonymous = payments.index.str.startswith("random-")
    assert payments["code"][~is_anonymous].to_dict() == codes
    assert payments["code"][is_anonymous].tolist() == lab_codes
    assert payments["SESSION_ID"].dropna().to_dict() == {name: f"session-{name}" for name in codes}
    assert set(payments["cell"].value_counts()) == {2, 3}

    trials = pd.read_csv(tmp_path / "report/trials.csv")
    assert trials.groupby("participant")["condition"].nunique().tolist() == [3] * 40
    assert trials.groupby(["condition", "title_fix", "rating_match"]).size().to_dict() == {
        ("bnf", "fixed by a suggestion", 6): 40,
        ("spellcheck", "fixed by a suggestion", 6): 40,
        ("none", "not fixed", 3): 40,
    }
    judgments = pd.read_csv(tmp_path / "report/judgments.csv")
    assert set(judgments["better"]) == {"bnf", "equal"}
    assert "“match” was +3.00 points against no check, over 40" in (tmp_path / "report/report.html").read_text()
    assert "127.0.0.1" not in repr(hub.history[-1])
