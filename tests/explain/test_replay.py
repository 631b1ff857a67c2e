"""`bnf audit --replay`."""

import json
import re
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf.explain.changes import compute_paired_interval

ANIMALS = ("dog", "cat", "horse")
RELEASED = Path(__file__).parents[1] / "released"


def build_model(*animals, silent_on=None):
    """Return a model that contradicts itself about `animals`, and gives no reason for `silent_on`."""

    def reply(request):
        prompt = request["messages"][0]["content"]
        animal = re.search(rf"A ({'|'.join(ANIMALS)}) runs", prompt)[1]
        if "A mammal moves." in prompt:
            return f"A {animal} is a mammal. Answer: yes"
        if animal == silent_on:
            return "Answer: no"
        return f"Not all {animal}s are mammals. Answer: maybe" if animal in animals else "A run is a move. Answer: yes"

    return reply


@pytest.fixture
def replay(bnf, endpoint, tmp_path):
    """Audits a model that is unsure of dogs and cats, and replays that to the given one."""
    (tmp_path / "in.csv").write_text(
        "premise,hypothesis\n" + "".join(f"A {x} runs.,A mammal moves.\n" for x in ANIMALS)
    )
    endpoint.reply = build_model("dog", "cat")
    common = ["--model", endpoint.url, "--judge", "templates"]
    assert bnf("audit", tmp_path / "in.csv", "--out", tmp_path / "old", "--budget", 4, *common).status == 0

    def run(model, *options):
        earlier = {json.dumps(request) for request in endpoint.requests}
        endpoint.reply, endpoint.requests = model, []
        outcome = bnf("audit", "--replay", tmp_path / "old", "--out", tmp_path / "new", *common, *options)
        assert {json.dumps(request) for request in endpoint.requests} == earlier
        changes = pd.read_csv(tmp_path / "new/changes.csv")
        return outcome, list(zip(changes["status"], changes["row"], strict=True))

    return run


def test_pairs_are_classified_as_fixed_remaining_or_new(replay, tmp_path):
    outcome, changes = replay(build_model("cat", "horse"), "--fail-on-new")
    assert changes == [("new", 4), ("remaining", 3), ("fixed", 2)]
    assert (outcome.status, "1 fixed, 1 remaining, 1 new" in outcome.out) == (1, True)
    low, high = json.loads((tmp_path / "new/summary.json").read_text())["rate_change_interval"]
    assert low < 0 < high
    assert (tmp_path / "new/report.html").read_text().count("<h4>Before</h4>") == 3


def test_the_same_model_changes_nothing_and_passes(replay):
    outcome, changes = replay(build_model("dog", "cat"), "--fail-on-new")
    assert (outcome.status, changes) == (0, [("remaining", 2), ("remaining", 3)])


def test_an_answer_without_a_reason_does_not_fix_a_pair(replay):
    outcome, changes = replay(build_model(silent_on="dog"), "--json")
    assert changes == [("could not tell", 2), ("fixed", 3)]
    assert outcome.records[0]["fixed_pairs"] == 1


def test_a_released_audit_can_be_replayed(bnf, endpoint, tmp_path):
    old = shutil.copytree(RELEASED / "0.1.0/audit", tmp_path / "old")
    outcome = bnf("audit", "--replay", old, "--out", tmp_path / "new", "--model", endpoint.url, "--json")
    [summary] = outcome.records
    assert summary["queries"] == len(endpoint.requests) == json.loads((old / "summary.json").read_text())["queries"]
    assert (summary["fixed_pairs"] > 0, summary["remaining_pairs"], summary["new_pairs"]) == (True, 0, 0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ([], "either a file or --replay"),
        (["--replay", "nowhere"], "holds no finished audit"),
        (["--replay", "out"], "of its own"),
        (["in.csv", "--fail-on-new"], "needs --replay"),
    ],
)
def test_invalid_replay_options_are_refused(bnf, tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    outcome = bnf("audit", "--out", "out", *options)
    assert (outcome.status, message in outcome.err) == (2, True)


@given(st.lists(st.tuples(st.booleans(), st.booleans()), min_size=1))
def test_the_paired_interval_contains_the_difference_and_is_antisymmetric(outcomes):
    before, after = zip(*outcomes, strict=True)
    low, high = compute_paired_interval(before, after)
    assert -1 - 1e-9 <= low <= (sum(after) - sum(before)) / len(outcomes) <= high <= 1 + 1e-9
    assert compute_paired_interval(after, before) == pytest.approx((-high, -low))


def test_pairing_narrows_the_interval():
    before, after = [True] * 50 + [False] * 50, [True] * 42 + [False] * 58
    assert compute_paired_interval(before, after)[1] < 0 < compute_paired_interval(before, after[::-1])[1]
