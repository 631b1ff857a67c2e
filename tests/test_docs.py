"""The manual's examples run, and its links lead somewhere. The example that needs the app is in ui/test_app.py."""

import re
import shlex

import pytest

from bnf.vision.photos import example_photo
from tests.docs import DEFAULT_URL, EXAMPLES, PAGES, ROOT

ONLY_PARSED = {"serve", "space", "--model", "--base", "report", "train.csv", "test.csv"}


@pytest.mark.parametrize("name", [name for name, code in EXAMPLES.items() if DEFAULT_URL not in code])
def test_example(name, monkeypatch):
    monkeypatch.chdir(ROOT)
    assert "assert " in EXAMPLES[name]
    exec(compile(EXAMPLES[name], name, "exec"), {})


@pytest.mark.parametrize("page", [page for page in PAGES if "\nbnf " in page.read_text()], ids=lambda page: page.name)
def test_commands(page, bnf, tmp_path, monkeypatch):
    """Those that start a server, reach the Hub or need the reader's own model, data or logs are only parsed."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "assets").symlink_to(ROOT / "assets")
    (tmp_path / "draft.md").write_text("I recieved a letter.\n")
    (tmp_path / "photos").mkdir()
    example_photo("Cat").save("photos/cat.jpg")
    for line in re.findall(r"^bnf (.*)", page.read_text().replace("\\\n", ""), re.MULTILINE):
        words = shlex.split(line, comments=True)
        is_only_parsed = not ONLY_PARSED.isdisjoint(words)
        outcome = bnf(*words, "--help") if is_only_parsed else bnf(*words)
        assert outcome.status == 0, (line, outcome.err)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
