"""`bnf audit` keeps the queries that were paid for, and does not pass what it could not compare."""

import errno
import json
from types import SimpleNamespace

import pytest

from bnf.explain import audit, output
from bnf.explain.models import shipped
from bnf.explain.models.explainers import CallableExplainer
from bnf.explain.output import AuditDirectory

HYPOTHESIS = "A worker is sweeping."
CONSISTENT = "A man is a worker."


@pytest.fixture
def model(monkeypatch):
    """A fake of the user's model. `reply` gets the premise and hypothesis, and `asked` has each query."""

    def ask(*query):
        state.asked.append(query)
        return state.reply(*query)

    def reverse(requests):
        return enumerate(f"Somebody says {aim}" for _, aim, _ in requests)

    state = SimpleNamespace(asked=[], reply=lambda *_: CONSISTENT)
    monkeypatch.setattr(audit, "create_explainer", lambda _, options, *__: CallableExplainer(ask, options))
    monkeypatch.setattr(shipped, "load_reverser", lambda _: SimpleNamespace(name="echo", reverse=reverse))
    return state


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "audit"


@pytest.fixture
def run_audit(bnf, tmp_path, output_directory, model):
    def run_audit(*options, inputs=1):
        rows = [f"A man sweeps street {number}.,{HYPOTHESIS}\n" for number in range(inputs)]
        (tmp_path / "rows.csv").write_text("premise,hypothesis\n" + "".join(rows))
        return bnf(
            "audit", tmp_path / "rows.csv", "--out", output_directory, "--budget", 6, "--judge", "templates", *options
        )

    return run_audit


def read_files(output_directory):
    return {path.name: path.read_bytes() for path in output_directory.glob("[!.]*")}


def read_summary(output_directory):
    return json.loads((output_directory / "summary.json").read_text())


@pytest.mark.parametrize("typo", [("--rules", "typo"), ("--budget", 1), ("--limit", 0), ("--prompt", "x"), ("--scan",)])
def test_a_refused_overwrite_changes_nothing(run_audit, output_directory, typo):
    run_audit()
    before = read_files(output_directory)
    assert run_audit("--overwrite", *typo).status == 2
    assert read_files(output_directory) == before


def test_an_overwrite_queries_again_resumes_and_archives_the_earlier_cache(run_audit, output_directory, model):
    def fail_third_query(*_):
        if len(model.asked) == 3:
            raise ConnectionError
        return "A man is a person."

    run_audit()
    before = read_files(output_directory)
    model.asked, model.reply = [], fail_third_query
    assert run_audit("--overwrite").status == 2
    assert before.items() <= read_files(output_directory).items()
    assert run_audit("--overwrite").status == 0
    assert len(model.asked) == 6 + 1
    after = read_files(output_directory)
    assert after.keys() - before.keys() == {"queries.1.jsonl"}
    assert after["queries.1.jsonl"] == before["queries.jsonl"]
    assert b"A man is a person." in after["queries.jsonl"]


def test_an_overwrite_can_reuse_the_queries(run_audit, model):
    run_audit()
    assert run_audit("--overwrite", "--reuse-queries", "--budget", 8).status == 0
    assert len(model.asked) == len(set(model.asked)) == 8


@pytest.mark.parametrize("overwriting", [False, True])
@pytest.mark.parametrize("full_at", ["pairs.csv", "report.html", "summary.json"])
def test_a_full_disk_at_the_end_is_resumed(run_audit, output_directory, model, monkeypatch, full_at, overwriting):
    def write(path, content):
        if path.name == full_at:
            path.touch()  # An empty file remains.
            raise OSError(errno.ENOSPC, "No space left on device")
        path.write_bytes(content)

    options = []
    if overwriting:
        run_audit()
        options, model.asked = ["--overwrite"], []
    with monkeypatch.context() as patch:
        patch.setattr(output, "write_atomically", write)
        assert "No space left" in run_audit(*options).err
    assert run_audit(*options).status == 0
    assert read_summary(output_directory)["queries"] == len(model.asked) == 6


def test_a_file_that_no_audit_wrote_is_not_replaced(run_audit, output_directory):
    output_directory.mkdir()
    (output_directory / "pairs.csv").write_text("mine")
    assert (run_audit().status, read_files(output_directory)) == (2, {"pairs.csv": b"mine"})


def test_a_second_audit_of_one_directory_is_refused(run_audit, output_directory, model):
    with AuditDirectory.acquire(output_directory, overwrite=False, reuse_queries=False):
        second = run_audit("--overwrite")
    assert (second.status, "Another audit is writing" in second.err, model.asked) == (2, True, [])
    assert run_audit().status == 0


def test_the_cache_loads_with_crlf_and_a_truncated_line(run_audit, output_directory, model):
    run_audit("--budget", 3)
    (output_directory / "summary.json").unlink()
    cache = output_directory / "queries.jsonl"
    cache.write_bytes(cache.read_bytes().replace(b"\n", b"\r\n") + b'[["expl')
    run_audit()
    run_audit("--overwrite", "--reuse-queries")
    assert len(model.asked) == 6


@pytest.mark.parametrize("method", ["paper", "full"])
@pytest.mark.parametrize(
    "reply",
    [
        lambda premise, hypothesis: CONSISTENT if hypothesis == HYPOTHESIS else None,
        lambda premise, hypothesis: "Hard to say, really.",
        lambda premise, hypothesis: CONSISTENT if "street 0" in premise else "Hard to say, really.",
    ],
    ids=["unreadable", "no claims", "one input of three"],
)
def test_an_audit_that_compared_too_little_could_not_tell_and_fails_the_gate(
    run_audit, output_directory, model, reply, method
):
    model.reply = reply
    outcome = run_audit("--fail-above", 0.5, "--method", method, inputs=3)
    assert (outcome.status, read_summary(output_directory)["outcome"]) == (1, "could not tell")
    for shown in (outcome.out, outcome.err, (output_directory / "report.html").read_text()):
        assert "Could not tell" in shown
        assert "Nothing found" not in shown


def test_a_consistent_model_passes_and_the_coverage_is_stated(run_audit, output_directory):
    outcome = run_audit("--fail-above", 0, inputs=2)
    assert (outcome.status, read_summary(output_directory)["outcome"], read_summary(output_directory)["coverage"]) == (
        0,
        "nothing found",
        1,
    )
    assert "12 of 12 explanations could be compared, for 2 of 2 inputs" in outcome.out


def test_inputs_that_were_not_compared_do_not_lower_the_rate(run_audit, output_directory, model):
    def reply(premise, hypothesis):
        if "street 0" in premise:
            return "Hard to say, really."
        return CONSISTENT if hypothesis == HYPOTHESIS else "A man is not a worker."

    model.reply = reply
    outcome = run_audit("--fail-above", 0.7, inputs=3)
    assert (
        outcome.status,
        read_summary(output_directory)["inputs_with_pair"],
        read_summary(output_directory)["inputs_compared"],
    ) == (1, 2, 2)


def test_the_owner_may_accept_a_low_coverage_but_not_none(run_audit, model):
    model.reply = lambda premise, hypothesis: CONSISTENT if "street 0" in premise else "Hard to say, really."
    assert run_audit("--fail-above", 0, "--min-coverage", 0.1, inputs=3).status == 0
    model.reply = lambda *_: "Hard to say, really."
    assert run_audit("--fail-above", 0, "--min-coverage", 0, "--overwrite").status == 1


def test_a_scan_in_which_no_premise_is_shared_could_not_tell(bnf, tmp_path, output_directory):
    (tmp_path / "in.csv").write_text("premise,hypothesis,pred_expl\na,b,A dog is a pet.\nc,d,A dog is not a pet.\n")
    outcome = bnf("audit", tmp_path / "in.csv", "--out", output_directory, "--fail-above", 0)
    assert (outcome.status, read_summary(output_directory)["outcome"]) == (1, "could not tell")
