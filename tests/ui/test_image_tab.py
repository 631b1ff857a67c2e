"""The image tab in Chromium, on the shipped weights."""

import base64
import io
import re

import pytest
from playwright.sync_api import expect

from bnf.ui.tabs.image import CHARTS_LABEL, EXAMPLES
from bnf.vision.guard import load_guard
from bnf.vision.photos import example_photo
from tests.image_files import save_format_variants
from tests.ui.actions import click_button, submit_rating, wait_for_result

COPY_IMAGE_SCRIPT = """async (encoded) => {
    const bytes = Uint8Array.from(atob(encoded), (character) => character.charCodeAt(0));
    await navigator.clipboard.write([new ClipboardItem({"image/png": new Blob([bytes], {type: "image/png"})})]);
}"""


@pytest.fixture
def tab():
    return "image"


@pytest.fixture
def result(page):
    """The view, once the first example is in it."""
    wait_for_result(page, "image-result")
    return page.locator("#image-result")


def select_option(page, label, option):
    page.get_by_label(label, exact=True).click()
    click_button(page, option, "option")


def upload_file(page, path):
    with page.expect_file_chooser() as chooser:
        click_button(page, "Upload a picture")
    chooser.value.set_files(path)


def test_the_tab_opens_on_a_repaired_attack_whose_download_behaves_the_same(page, app, result, tmp_path):
    expect(result).to_contain_text("This page added an attack, and the check found damage. Repair brought back")
    expect(result.get_by_alt_text("The repaired picture")).to_be_visible()
    expect(result.locator(".image-steps figcaption").last).to_contain_text("espresso")
    expect(page.locator("#image-curves")).to_be_hidden()
    click_button(page, re.compile(CHARTS_LABEL))
    expect(page.locator("#image-curves")).to_contain_text("confidence")
    assert not re.search(r"PGD|\bstem\b|\bseed\b", page.locator("body").inner_text())
    verdict, record = result.locator(".verdict").first.inner_text(), submit_rating(page, app, "image")
    assert (record["corruption"], record["damage"], record["denoised_label"]) == ("pgd", "attack", "espresso")

    before, after = page.locator("#image-slider img").all()
    assert before.get_attribute("src") != after.get_attribute("src")
    with page.expect_download() as download:
        click_button(page, "Download checked.png", "link")
    download.value.save_as(tmp_path / "attacked.png")

    click_button(page, "A clean cat")
    expect(result).to_contain_text("The same picture.")
    expect(result.locator("img")).to_have_count(1)
    expect(page.locator("#image-charts")).to_be_hidden()
    upload_file(page, tmp_path / "attacked.png")
    expect(result.locator(".verdict")).to_have_text([verdict], use_inner_text=True)


def test_an_upload_does_not_get_the_damage_of_an_example(page, result, tmp_path):
    example_photo("Cat").save(tmp_path / "own.png")
    upload_file(page, tmp_path / "own.png")
    expect(result).to_contain_text("The same picture.")
    expect(page.get_by_label("Damage to add", exact=True)).to_have_value("Nothing")

    click_button(page, "A faded coffee")
    expect(result).to_contain_text("This page added low contrast")
    select_option(page, "Picture", "Your upload")
    expect(result).to_contain_text("The same picture.")


def test_a_link_sets_the_damage_and_its_strength(page, app):
    page.goto(f"{app.url}/?tab=image&picture=Cat&corruption=contrast&strength=0.12")
    expect(wait_for_result(page, "image-result")).to_contain_text("low contrast")
    expect(page.locator("#image-strength")).to_contain_text("fraction of the contrast left")
    record = submit_rating(page, app, "image")
    assert (record["picture"], record["strength"]) == ("Cat", 0.12)


def test_an_unreadable_upload_clears_the_previous_result(page, result, tmp_path):
    (tmp_path / "broken.png").write_text("no picture")
    upload_file(page, tmp_path / "broken.png")
    expect(page.locator(".problem").get_by_role("alert")).to_contain_text("broken.png")
    expect(result.locator("img")).to_have_count(0)
    expect(page.locator("#image-charts")).to_be_hidden()


def test_each_example_is_detected_and_repaired_to_its_original_label():
    guard = load_guard()
    for title, (name, kind) in EXAMPLES.items():
        original = guard.check(example_photo(name))
        repair = guard.denoise(guard.corrupt(example_photo(name), kind))
        assert original.verdict == ("unfamiliar" if name == "Gravel" else "understood"), title
        assert (repair.changed, repair.denoised_label) == (kind != "none", original.label), title
        assert (repair.before.label == original.label) == (kind in ("none", "patch")), title


def test_the_chosen_damage_stays_for_an_uploaded_and_a_pasted_image(page, result, tmp_path):
    select_option(page, "Damage to add", "Low contrast")
    expect(page.locator("#image-strength input[type=number]")).to_have_value("0.15")
    expect(result).to_contain_text("low contrast")
    example_photo("Cat").save(tmp_path / "own.png")
    upload_file(page, tmp_path / "own.png")
    expect(result).to_contain_text(re.compile("low contrast.*original label, “[^”]*(cat|tabby)”"))

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    copied = io.BytesIO()
    example_photo("Tripod").save(copied, "PNG")
    page.evaluate(COPY_IMAGE_SCRIPT, base64.b64encode(copied.getvalue()).decode())
    click_button(page, re.compile("Use the camera"))
    click_button(page.locator("#image-camera"), "Paste from clipboard")
    expect(result).to_contain_text(re.compile("low contrast.*original label, “tripod”"))


def test_every_uploaded_format_gets_the_label_of_its_rgb_image(page, result, tmp_path):
    guard, label = load_guard(), result.locator(".bar span").first
    for path, expected_image in save_format_variants(tmp_path).items():
        click_button(page, "A clean cat")
        expect(wait_for_result(page, "image-result").locator(".bar span").first).to_have_text(re.compile("cat|tabby"))
        upload_file(page, path)
        expect(label).to_have_text(guard.check(expected_image).label)
