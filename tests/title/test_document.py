"""Whole texts and `bnf check`, with a stub checker that flags every occurrence of a few words."""

import re
import subprocess
import sys
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bnf as package
from bnf import limits
from bnf.errors import InputError
from bnf.title.document import SENTENCE_BATCH_SIZE, extract_prose, split_sentences
from bnf.title.results import TextCheck, Word

FIXES = {"teh": "the", "base ment": "basement", "Sara": "Sarah"}
posix_only = pytest.mark.skipif(sys.platform == "win32", reason="It needs POSIX permissions, symlinks or patch.")


def check_sentence(text, words):
    """Match even inside code, addresses and other words, and across line breaks. Only "Sarah" is uncertain."""
    assert 0 < len(text) <= limits.MAX_SENTENCE_LENGTH
    flagged = []
    for match in re.finditer(r"teh|base\sment|Sara", text):
        fix = FIXES[" ".join(match[0].split())]
        if match[0] not in words:
            flagged.append(Word(match[0], *match.span(), 0.0, True, [fix], fix, confident=fix != "Sarah"))
    return TextCheck(text, flagged)


@pytest.fixture(scope="module", autouse=True)
def batches():
    """Install the stub, and return the list of the batches that it has received."""
    received = []

    def check_batch(texts, words):
        received.append(texts)
        return [check_sentence(text, words) for text in texts]

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("bnf.title.check.load_checker", lambda _: SimpleNamespace(check_batch=check_batch))
        yield received


# In these blocks, TEH marks a word of prose, and teh one that must be left alone.
BLOCKS = [
    "# TEH heading {#teh}",
    "Café 👻 TEH *TEH* **TEH** ~~TEH~~ &amp; \\* “TEH”, (TEH).",
    "See `teh` and ``a ` teh`` and $teh$, then TEH end.",
    "```teh\nteh\n\nteh\n```",
    "~~~\nteh\n~~~",
    "Code:\n\n    x = teh + 1",
    '[TEH link](http://teh.example/teh "teh") ![TEH image](teh.png) <http://a.example/teh>',
    "[teh] and [TEH text][teh] and [[teh]]\n\n[teh]: http://teh.example",
    "Mail teh@example.org, @teh, #teh, www.teh.example, /usr/teh, teh.txt, teh_name, --teh, teh(), tehName.",
    '<div class="teh">\nteh\n</div>',
    'A <b title="teh">TEH</b> <code>a teh b</code> <!-- teh --> TEH {{ teh }}',
    "> TEH quote\n> goes TEH way",
    "- [ ] TEH item\n  1. TEH nested\n\nEnd.",
    "| TEH | b |\n|---|---|\n| `teh` | TEH |",
    "A note[^teh].\n\n[^teh]: TEH note.\n\nEnd.",
    "The base\nment, t*e*h, base *ment* and te&#104;.",
    "---\nTEH scene between rules.\n---",
    "TEH word and " * 70 + "x" * 700 + " TEH end",
]


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["Start.\n\n", "---\ntitle: teh\n---\n", "+++\ntitle = 'teh'\n+++\n"]),
    st.lists(st.sampled_from(BLOCKS), max_size=5),
    st.sampled_from(["\n", "\r\n", "\r"]),
)
def test_exactly_the_prose_is_corrected(bom, front_matter, blocks, newline):
    template = bom + (front_matter + "\n\n".join(blocks)).replace("\n", newline)
    assert package.check_text(template.replace("TEH", "teh")).corrected == template.replace("TEH", "the")


@settings(max_examples=300, derandomize=True, deadline=None)
@given(
    st.lists(
        st.text(max_size=3) | st.sampled_from([*"\n\r\t *`>|[]<&\\$\0", "    ", " teh ", "```", "- ", "[^1]", ": "])
    ),
    st.sampled_from([None, True, False]),
)
def test_findings_are_ordered_slices_of_any_text(parts, markdown):
    text = "".join(parts)
    result = package.check_text(text, markdown=markdown)
    assert all(text[word.start : word.end] == word.text for word in result.words)
    assert [word.start for word in result.words] == sorted({word.start for word in result.words})
    assert result.corrected.replace("the", "teh") == text.replace("the", "teh")


def test_indented_paragraphs_of_a_story_are_prose_unless_it_is_markdown():
    text = "The Storm\n\n\tIt was teh night.\n\t“Run,” said teh boy.\n"
    assert len(package.check_text(text).flagged) == 2
    assert package.check_text(text, markdown=True).ok


def test_sentences_end_at_stops_and_headings_but_not_at_abbreviations_or_wrapped_lines():
    text = "The Storm\nMr. Oak met J. K. Smith, e.g. on the long and winding road to\nLondon. “Stop!” he ran.\n\n1984"
    sentences = [" ".join(sentence.split()) for _, sentence in split_sentences(extract_prose(text)[0])]
    assert sentences == [
        "The Storm",
        "Mr. Oak met J. K. Smith, e.g. on the long and winding road to London.",
        "“Stop!” he ran.",
    ]


def test_each_sentence_is_checked_once_in_batches(batches):
    batches.clear()
    assert len(package.check_text("We saw teh sea. " * (10 * SENTENCE_BATCH_SIZE)).flagged) == 10 * SENTENCE_BATCH_SIZE
    assert list(map(len, batches)) == [SENTENCE_BATCH_SIZE] * 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "a" * (limits.MAX_TEXT_LENGTH + 1)}, "limit"),
        ({"text": None}, "empty"),
        ({"text": "a", "words": [1]}, "strings"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    with pytest.raises(InputError, match=message):
        package.check_text(**arguments)


CONTENT = "\ufeffteh café\r\n\r\n👻 teh base ment, Sara.\n`teh` end".encode()
FIXED = "\ufeffthe café\r\n\r\n👻 the basement, Sara.\n`teh` end".encode()


@pytest.fixture
def path(tmp_path):
    (tmp_path / "my story.md").write_bytes(CONTENT)
    return tmp_path / "my story.md"


def test_findings_have_a_line_and_a_column_and_set_the_exit_status(bnf, path):
    result = bnf("check", path)
    findings = ["1:1: teh ==> the", "3:3: teh ==> the", "3:7: base ment ==> basement", "3:18: Sara ==> Sarah (unsure)"]
    assert result.out.splitlines() == [f"{path}:{finding}" for finding in findings]
    assert (result.status, path.read_bytes()) == (1, CONTENT)


@posix_only
def test_write_applies_only_confident_fixes_and_preserves_the_mode_and_symlinks(bnf, path):
    link, word_file = path.with_name("link.md"), path.with_name("words")
    link.symlink_to(path.name)
    path.chmod(0o640)
    assert bnf("check", link, "--write").status == 1
    assert (path.read_bytes(), link.is_symlink(), path.stat().st_mode & 0o777) == (FIXED, True, 0o640)
    word_file.write_text("\ufeff# Names\r\nOdile, Sara\r\n", encoding="utf-8")
    inode = path.stat().st_ino
    assert bnf("check", path, "--write", "--words", word_file).status == 0
    assert path.stat().st_ino == inode
    assert sorted(file.name for file in path.parent.iterdir()) == ["link.md", "my story.md", "words"]


@posix_only
def test_applying_the_diff_equals_write(bnf, path, monkeypatch):
    monkeypatch.chdir(path.parent)
    result = bnf("check", path.name, "--diff")
    assert (result.status, path.read_bytes(), "Sarah (unsure)" in result.err) == (1, CONTENT, True)
    subprocess.run(["git", "apply", "-p0", "--whitespace=nowarn"], input=result.out.encode(), check=True)
    assert path.read_bytes() == FIXED


def test_a_file_that_changes_during_the_check_is_not_overwritten(bnf, path, monkeypatch):
    def check_and_edit(texts, words):
        path.write_text("Edited meanwhile.")
        return [check_sentence(text, words) for text in texts]

    monkeypatch.setattr("bnf.title.check.load_checker", lambda _: SimpleNamespace(check_batch=check_and_edit))
    result = bnf("check", path, "--write")
    assert (result.status, path.read_text(), "changed during the check" in result.err) == (2, "Edited meanwhile.", True)


def test_invalid_files_are_reported_and_the_others_are_checked(bnf, tmp_path):
    contents = {"a.txt": "teh".encode("utf-16"), "b.py": b"teh = 1", "c.txt": b"\nteh", "d.md": b"", ".e.md": b"teh"}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    result = bnf("check", tmp_path / "missing.md", tmp_path / "b.py", tmp_path, "--write")
    assert (result.status, result.out) == (2, f"{tmp_path / 'c.txt'}:2:1: teh ==> the (fixed)\n")
    assert all(message in result.err for message in ("missing.md", "Only plain text", "a.txt is not UTF-8"))
    assert {name: (tmp_path / name).read_bytes() for name in contents} == contents | {"c.txt": b"\nthe"}
