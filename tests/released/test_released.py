"""Data that released versions stored can still be read."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from bnf.explain.cache import QueryCache
from bnf.explain.models.shipped import ReverseJustifier, ShippedExplainer
from bnf.study.feedback import read_feedback

RELEASES_DIRECTORY = Path(__file__).parent
AUDIT_FINGERPRINT = (
    "google/flan-t5-base + explainer 7124aab18d8e google/flan-t5-small + reverser b15a948b9300 None None"
)
"""The models, prompt and answer pattern that the query caches were written for."""
WRITER_COUNTS = {"0.1.0": "1 of 1", "0.2.0": "1 of 1", "0.3.0": "4 of 5"}
FORMULA_LIKE_COMMENTS = {
    "0.3.0": ["'Salem's Lot", "ok;=2+2;x", "ok\t=2+2\tx", "'=quoted", "''two", "+1", "-1 star", "@home", "- a list"]
}


@pytest.fixture(params=sorted(path.name for path in RELEASES_DIRECTORY.glob("[0-9]*")))
def release(request, tmp_path):
    ignore_weights = shutil.ignore_patterns("image.safetensors", "text.safetensors")
    return shutil.copytree(RELEASES_DIRECTORY / request.param, tmp_path / request.param, ignore=ignore_weights)


def parse_json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def read_stored_calls(release):
    _header, *records = parse_json_lines((release / "audit/queries.jsonl").read_text())
    return {tuple(key): value for key, value in records}


def test_the_study_is_reported(release, bnf, monkeypatch, tmp_path):
    monkeypatch.setenv("BNF_DATA_DIR", str(release / "data"))
    outcome = bnf("study", "report", "--study", release / "study.toml", "--out", tmp_path / "report")
    writer_count = WRITER_COUNTS[release.name]
    assert (outcome.status, f"{writer_count} participants included" in outcome.out) == (0, True)


def test_the_feedback_log_has_every_row(release):
    rows = read_feedback(release / "data")
    assert [(row["tab"], row["rating"], row["comment"], row["mark"]) for row in rows] == [
        ("title", "5", "=1+1\n👻", ""),
        ("story", "2", 'Café, "quoted"', ""),
        ("image", "3", "", ""),
        ("audit", "", "", "true inconsistency"),
        *[("story", "4", comment, "") for comment in FORMULA_LIKE_COMMENTS.get(release.name, [])],
    ]
    assert json.loads(rows[0]["shown"]) == {"text": "The littllle things", "ok": False}


def test_the_query_cache_returns_every_stored_call(release):
    cache = QueryCache(release / "audit/queries.jsonl", AUDIT_FINGERPRINT)
    for (kind, *key), value in read_stored_calls(release).items():
        assert cache.get_or_compute(kind, [tuple(key)], lambda unknown: pytest.fail(f"Cache miss: {unknown}")) == [
            value
        ]


@pytest.mark.slow
def test_a_resumed_audit_repeats_no_stored_call(release, bnf, monkeypatch, tmp_path):
    """The search may make new queries, but none that are stored, such as those for the inputs."""
    calls, stored, out = [], read_stored_calls(release), tmp_path / "resumed"

    def spy_on(model, kind):
        method = getattr(model, kind)

        def record_call(self, keys):
            calls.extend((kind, *key) for key in keys)
            return method(self, keys)

        monkeypatch.setattr(model, kind, record_call)

    # A confirmation repeats an input by design, under its own cache key, so it bypasses the spy.
    explain = ShippedExplainer.explain
    monkeypatch.setattr(ShippedExplainer, "explain_unbatched", lambda self, *key: dict(explain(self, [key]))[0])
    spy_on(ShippedExplainer, "explain")
    spy_on(ReverseJustifier, "reverse")
    out.mkdir()
    # Without one input's answer, to show that a call which is made is also seen.
    header, removed_line, *rest = (release / "audit/queries.jsonl").read_bytes().splitlines(keepends=True)
    cache_content = b"".join([header, *rest])
    (out / "queries.jsonl").write_bytes(cache_content)

    outcome = bnf("audit", release / "audit/rows.csv", "--budget", 16, "--out", out, "--json")
    assert (outcome.status, outcome.records[0]["inputs"]) == (0, 2)
    assert [call for call in calls if call in stored] == [tuple(json.loads(removed_line)[0])]
    assert (out / "queries.jsonl").read_bytes().startswith(cache_content)


def test_a_finished_audit_is_not_replaced_without_overwrite(release, bnf):
    outcome = bnf("audit", release / "audit/rows.csv", "--out", release / "audit")
    assert (outcome.status, "--overwrite" in outcome.err) == (2, True)


def test_a_saved_guard_gives_the_released_diagnoses(release, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["guard.py", str(release / "guard.safetensors")])
    runpy.run_path(str(RELEASES_DIRECTORY / "guard.py"))
    expected = parse_json_lines((release / "guard.expected.jsonl").read_text())
    for actual, expected_result in zip(parse_json_lines(capsys.readouterr().out), expected, strict=True):
        assert actual == expected_result | {"itr": pytest.approx(expected_result["itr"], abs=2e-4)}
