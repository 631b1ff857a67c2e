"""The co-writer in the Story tab, in Chromium with concurrent input on a slow network. The models are scripted."""

import json
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from bnf.study.feedback import read_feedback
from tests.servers import find_free_port, wait_until
from tests.ui.cowriting import CoWriter
from tests.ui.scripted_app import serve_scripted_app

FIRST_SENTENCE = "Take 0 of glimmmer idea 1.0, after nothing, ends."


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve_scripted_app(tmp_path_factory.mktemp("cowriter"), find_free_port()) as app:
        yield app


def open_co_writer(writer, url):
    """Load the page at full speed, and then slow the network."""
    writer.set_network(latency=0)
    writer.page.goto(url)
    writer.page.get_by_role("tab", name="Write together").click()
    expect(writer.status).not_to_be_empty()
    writer.set_network()
    return writer


@pytest.fixture(scope="module")
def shared_page(browser, server):
    """Loading the app takes longer than most of these tests, so they share a page."""
    with browser.new_context() as context:
        external_urls = []
        context.on("request", lambda sent: sent.url.startswith((server.url, "blob:")) or external_urls.append(sent.url))
        yield open_co_writer(CoWriter(context.new_page()), server.url)
    assert external_urls == []


@pytest.fixture
def writer(shared_page):
    """A short story called "The attic", with nothing written."""
    shared_page.press("Start again")
    shared_page.root.get_by_label("Genre").select_option("")
    shared_page.root.get_by_label("Length").select_option("short")
    shared_page.title.fill("The attic")
    yield shared_page
    shared_page.stop_holding()
    shared_page.set_network()
    assert shared_page.errors == []


def test_an_edit_is_replanned_once_and_typed_items_are_kept(writer):
    writer.press_and_wait("Next sentence")
    writer.type(writer.get_sentence(1), " A pony came.")
    writer.get_item(4).fill("my own idea")
    writer.hold()
    writer.press("Next sentence")
    request = writer.wait_for_held_request()
    writer.get_item(5).fill("typed meanwhile")
    before = writer.items
    request.continue_()
    writer.wait_until_idle()
    writer.stop_holding()
    replanned = [before[0], "pony idea 2, after 1", "pony idea 3, after 1", "my own idea", "typed meanwhile"]
    assert writer.items == replanned
    assert "pony idea 2" in writer.sentences[1]
    expect(writer.status).to_contain_text("planned anew")
    writer.press("Undo")
    assert (writer.items, writer.sentences[1]) == (before, "")
    writer.press("Redo")
    writer.press_and_wait("Write the rest")
    assert writer.items == replanned


def test_a_pending_action_does_not_overwrite_later_typing(writer):
    writer.press_and_wait("Write the rest")
    writer.type(writer.get_sentence(1), " A mirrror.")
    writer.root.get_by_role("button", name="Rewrite").nth(2).click()
    expect(writer.questions).to_have_count(1)
    writer.wait_until_idle()
    writer.get_sentence(3).fill("Mine now.")
    writer.questions.get_by_role("button").first.click()
    expect(writer.questions).to_have_count(0)
    writer.wait_until_idle()
    assert writer.sentences[2] == "Mine now."


def test_every_step_can_be_undone_and_redone(writer):
    writer.press_and_wait("Next sentence")
    writer.press_and_wait("Next sentence")
    second = writer.sentences[1]
    writer.type(writer.get_sentence(1), " And mine.")
    writer.press("Undo")
    assert writer.sentences[:2] == [FIRST_SENTENCE, second]
    writer.press("Undo")
    assert writer.sentences[:2] == [FIRST_SENTENCE, ""]
    writer.press("Redo")
    writer.page.keyboard.press("Control+Shift+Z")
    assert writer.sentences[:2] == [f"{FIRST_SENTENCE} And mine.", second]

    writer.get_sentence(1).select_text()
    writer.page.keyboard.type("Oops")
    writer.page.keyboard.press("Control+Z")
    assert writer.sentences[0] == f"{FIRST_SENTENCE} And mine."


def test_typing_during_write_the_rest_is_kept_and_followed(writer):
    writer.hold()
    writer.press("Write the rest")
    writer.release()
    writer.type(writer.get_sentence(1), " So it")
    writer.page.keyboard.press("ArrowLeft")
    writer.page.keyboard.press("ArrowLeft")
    writer.release()
    writer.page.keyboard.type("be ")
    expect(writer.status).to_have_text("Writing sentence 3…")
    writer.type(writer.get_sentence(3), "Mine first.")
    writer.type(writer.get_item(4), " and a cat")
    writer.stop_holding()
    writer.wait_until_idle()
    assert writer.sentences[0] == f"{FIRST_SENTENCE} So be it"
    assert writer.sentences[2:4] == ["Mine first.", "Take 0 of glimmmer idea 4.0 and a cat, after first, ends."]
    highlighted = writer.root.locator(".co-sentence .co-typed").all_text_contents()
    assert [word for word in highlighted if word != " "] == ["So", "be", "it", "Mine", "first"]


@pytest.mark.parametrize("button", ["Stop", "Undo", "Start again"])
def test_one_generation_runs_at_a_time_and_ends_cleanly(writer, button):
    writer.press_and_wait("Next sentence")
    writer.hold()
    writer.press("Write the rest")
    writer.release()
    expect(writer.status).to_have_text("Writing sentence 3…")
    for name in ("Next sentence", "Write the rest", "Rewrite sentence 1"):
        writer.get_button(name).click(force=True)
    writer.page.keyboard.press("Control+Enter")
    writer.press(button)
    expect(writer.status).not_to_contain_text("Writing")
    writer.release()
    written = [sentence for sentence in writer.sentences if sentence]
    assert (len(written), writer.held) == ({"Stop": 2, "Undo": 1, "Start again": 0}[button], [])
    assert all(sentence.endswith("ends.") for sentence in written)


@pytest.mark.parametrize("button", ["Stop", "Undo"])
def test_stopping_ends_the_work_on_the_server(writer, server, button):
    writer.press_and_wait("New storyline")
    writer.get_item(1).fill("endless")
    log_offset = len(server.log.read_text())
    writer.press("Next sentence")
    expect(writer.status).to_have_text("Writing sentence 1…")
    wait_until(lambda: "Endless work started." in server.log.read_text()[log_offset:])
    writer.press(button)
    wait_until(lambda: "Endless work ended." in server.log.read_text()[log_offset:])
    writer.get_item(1).fill("an idea")
    writer.press_and_wait("Next sentence")
    assert writer.sentences[0] == "Take 0 of an idea, after nothing, ends."


def test_write_the_rest_leaves_a_complete_story_and_a_double_click_changes_one_line(writer):
    writer.press_and_wait("Write the rest")
    story = writer.sentences
    writer.press_and_wait("Write the rest")
    expect(writer.status).to_contain_text("Every line is written")
    assert writer.sentences == story
    writer.get_button("Remove line 2").dblclick()
    assert writer.sentences == [story[0], *story[2:]]
    writer.get_button("Add a line after line 1").dblclick()
    assert writer.sentences == [story[0], "", *story[2:]]
    writer.get_button("Undo").dblclick()
    assert writer.sentences == story


@pytest.mark.parametrize(("caret", "typed_text"), [(4, "old "), (4, "at "), (0, "The "), (6, "tt")])
def test_undo_and_redo_leave_the_caret_at_the_change(writer, caret, typed_text):
    writer.title.evaluate("(field, caret) => field.setSelectionRange(caret, caret)", caret)
    writer.page.keyboard.press("Delete")  # It ends the fixture's typing step.
    writer.page.keyboard.press("Control+Z")
    writer.title.evaluate("(field, caret) => field.setSelectionRange(caret, caret)", caret)
    writer.page.keyboard.type(typed_text)
    typed_title = writer.title.input_value()
    for keys, expected in [("Control+Z", ["The attic", caret]), ("Control+Y", [typed_title, caret + len(typed_text)])]:
        writer.page.keyboard.press(keys)
        assert writer.title.evaluate("field => [field.value, field.selectionStart]") == expected


def test_a_right_to_left_sentence_and_its_highlight_run_the_same_way(writer):
    writer.press("+ Add a line")
    writer.page.keyboard.type("שלום עולם!")
    expect(writer.get_sentence(1)).to_have_css("direction", "rtl")
    expect(writer.root.locator(".co-sentence .co-copy")).to_have_css("direction", "rtl")


def test_a_blank_line_consumes_no_storyline_item(writer):
    writer.press_and_wait("New storyline")
    writer.get_sentence(1).fill(" \n ")
    writer.get_item(2).fill("impossible")
    writer.press_and_wait("Next sentence")
    assert writer.sentences == [FIRST_SENTENCE, "", "", "", ""]
    writer.press_and_wait("Next sentence")
    expect(writer.status).to_contain_text("found no sentence for line 2")
    assert [bool(sentence) for sentence in writer.sentences] == [True, False, True, False, False]


def test_a_retry_gives_a_new_result_and_keeps_typed_text(writer):
    writer.press_and_wait("Write the rest")
    expect(writer.status).to_contain_text("The story is complete")
    writer.get_sentence(4).fill("My own.")
    before = writer.sentences
    writer.press_and_wait("Rewrite sentence 2")
    assert writer.sentences == [before[0], before[1].replace("Take 0", "Take 1"), *before[2:]]
    writer.press_and_wait("Go on from here, sentence 2")
    assert [sentence[:6] for sentence in writer.sentences] == ["Take 0", "Take 1", "Take 1", "My own", "Take 1"]
    writer.press("Undo")
    assert writer.sentences[2:] == before[2:]

    writer.get_item(1).fill("my idea")
    writer.root.get_by_label("Genre").select_option("mystery")
    writer.root.get_by_label("Length").select_option("medium")
    expect(writer.status).to_contain_text("planned for another")
    writer.press_and_wait("New storyline")
    assert writer.items[:5] == [
        "my idea",
        "mystery idea 2.1",
        "mystery idea 3.1",
        "glimmmer idea 4.0",
        "mystery idea 5.1",
    ]
    assert writer.sentences == [before[0], "", "", "My own.", "", "", "", ""]


def test_lines_can_be_added_and_removed_and_the_draft_reset(writer):
    writer.press_and_wait("Write the rest")
    writer.press("Add a line after line 1")
    writer.page.keyboard.type("<b>In</b> between 👻")
    writer.press("Remove line 3")
    writer.press_and_wait("Next sentence")
    story = writer.sentences
    assert (len(story), story[1], story[-1]) == (6, "<b>In</b> between 👻", "Take 0 of no idea, after ends, ends.")
    with writer.page.expect_download() as download:
        writer.press("Download")
    assert Path(download.value.path()).read_text(encoding="utf-8").endswith("\n\n" + "\n".join(story) + "\n")
    writer.press("Start again")
    assert (writer.title.input_value(), writer.sentences) == ("", [])
    writer.press("Undo")
    assert writer.sentences == story


def test_a_suggestion_is_applied_to_the_current_title(writer):
    writer.title.fill("👻 The mirrror")
    writer.press("Next sentence")
    expect(writer.questions).to_contain_text("You wrote “mirrror”")
    writer.type(writer.title, " in the attic")
    writer.page.keyboard.press("Control+Home")
    writer.page.keyboard.type("Oh! ")
    writer.press("mirror")
    expect(writer.get_sentence(1)).to_have_value(FIRST_SENTENCE)
    expect(writer.title).to_have_value("Oh! 👻 The mirror in the attic")


def test_only_the_persons_words_are_asked_about_and_a_kept_word_only_once(writer):
    writer.press_and_wait("Next sentence")
    writer.type(writer.get_sentence(1), " A winndow.")
    writer.type(writer.get_item(2), " celllar")
    writer.press_and_wait("Next sentence")
    expect(writer.questions).to_have_text([re.compile("winndow"), re.compile("celllar")])
    assert writer.sentences[1] == ""
    writer.press("Keep “celllar”")
    writer.press_and_wait("window")
    assert writer.sentences[:2] == [
        f"{FIRST_SENTENCE} A window.",
        "Take 0 of glimmmer idea 2.0 celllar, after window, ends.",
    ]
    writer.get_sentence(3).fill("The celllar again.")
    writer.press_and_wait("Next sentence")
    assert (writer.questions.count(), bool(writer.sentences[3])) == (0, True)

    writer.get_sentence(3).fill("My own glimmmer.")
    writer.get_sentence(3).blur()
    expect(writer.questions).to_contain_text("glimmmer")
    writer.root.get_by_label("With BNF").uncheck()
    writer.press_and_wait("Next sentence")
    assert (writer.questions.count(), bool(writer.sentences[4])) == (0, True)
    writer.root.get_by_label("With BNF").check()


def test_a_failed_action_shows_its_cause_and_keeps_the_draft(writer):
    writer.title.fill(" ")
    writer.press_and_wait("Next sentence")
    expect(writer.status).to_have_text("Please type a title first.")
    writer.title.fill("The attic")
    writer.press_and_wait("New storyline")
    writer.get_sentence(1).fill("word " * 200)
    writer.press_and_wait("Next sentence")
    expect(writer.status).to_contain_text("The sentence on line 1 has 999 characters")
    assert writer.sentences[0] == "word " * 200

    writer.set_network(offline=True)
    writer.get_sentence(1).fill("Typed offline.")
    writer.press_and_wait("Next sentence")
    expect(writer.status).to_contain_text("cannot be reached")
    writer.set_network()
    writer.press_and_wait("Next sentence")
    assert writer.sentences[:2] == ["Typed offline.", "Take 0 of glimmmer idea 2.0, after offline, ends."]


def test_all_controls_work_by_keyboard_and_fit_a_phone(writer):
    keyboard = writer.page.keyboard
    writer.page.set_viewport_size({"width": 340, "height": 700})
    writer.title.fill(f"The mirrror {'o' * 60}")
    keyboard.press("Enter")
    expect(writer.get_button("mirror")).to_be_focused()
    keyboard.press("Enter")
    expect(writer.get_item(5)).to_be_visible()
    keyboard.press("Enter")
    expect(writer.get_sentence(1)).to_have_value(FIRST_SENTENCE)
    writer.get_sentence(1).focus()
    keyboard.press("Enter")
    expect(writer.get_sentence(2)).to_be_focused()
    controls = writer.root.locator("button, textarea, select")
    assert controls.evaluate_all("all => Math.max(...all.map(one => one.getBoundingClientRect().right))") <= 340
    writer.get_button("Download").scroll_into_view_if_needed()
    expect(writer.get_button("Next sentence")).to_be_in_viewport()
    writer.page.set_viewport_size({"width": 1280, "height": 720})


def test_a_draft_and_its_history_survive_a_reload_and_two_windows_share_it(writer, server):
    writer.press_and_wait("Next sentence")
    writer.type(writer.get_sentence(2), "Never blurred")
    writer.set_network(latency=0)
    writer.page.reload()
    expect(writer.status).to_be_visible()
    writer.set_network()
    assert writer.sentences[:2] == [FIRST_SENTENCE, "Never blurred"]
    with writer.page.context.new_page() as page:
        other = open_co_writer(CoWriter(page), server.url)
        other.type(other.get_sentence(3), "From the second")
        expect(writer.get_sentence(3)).to_have_value("From the second")
        writer.type(writer.get_sentence(2), ", and more")
        expect(other.get_sentence(2)).to_have_value("Never blurred, and more")
    for _ in range(3):
        writer.press("Undo")
    assert writer.sentences[:3] == [FIRST_SENTENCE, "", ""]


def test_a_storage_failure_is_reported_and_typing_continues(writer):
    writer.page.evaluate("window.setItem = Storage.prototype.setItem; Storage.prototype.setItem = null")
    writer.type(writer.title, " stairs")
    expect(writer.saving).to_contain_text("cannot keep the draft")
    writer.press_and_wait("Next sentence")
    writer.page.evaluate("void (Storage.prototype.setItem = window.setItem)")
    writer.press("Undo")
    assert (writer.title.input_value(), writer.saving.inner_text()) == ("The attic stairs", "Kept in this browser only")


def test_only_a_rating_stores_the_draft_on_the_server(browser, tmp_path):
    port = find_free_port()
    with browser.new_context() as context:
        with serve_scripted_app(tmp_path, port) as app:
            writer = open_co_writer(CoWriter(context.new_page()), app.url)
            writer.title.fill("The attic")
            writer.hold()
            writer.press("Write the rest")
            writer.release()
            writer.press("Stop")
            writer.release()
            writer.stop_holding()
        assert [path for path in app.directory.rglob("*") if path.is_file()] == []
        with serve_scripted_app(tmp_path, port):
            writer.type(writer.get_sentence(2), "After the restart.")
            form = writer.page.locator("#cowriting-feedback")
            form.get_by_role("button", name="4 of 5").click()
            expect(form).to_contain_text("Your feedback is saved")
            items = writer.items
            writer.press_and_wait("Next sentence")
            assert writer.sentences[2].endswith("after restart, ends.")
    [row] = read_feedback(app.directory)
    shown = json.loads(row["shown"])
    assert (shown["title"], shown["story"]) == ("The attic", f"{FIRST_SENTENCE}\nAfter the restart.")
    assert (shown["storyline"], shown["authors"], shown["bnf"]) == ("; ".join(items), ["model", "person"], True)
