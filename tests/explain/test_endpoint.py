"""Auditing through an OpenAI-compatible endpoint: a real server, and fake ones for failures."""

import sys
from pathlib import Path

import pytest

import bnf as package
from bnf.explain.models.explainers import create_explainer
from bnf.explain.models.options import ModelOptions
from tests.endpoint import error
from tests.servers import find_free_port, run_process

INPUT = ("A dog runs.", "An animal runs.")
REPLY = "A dog is an animal. Answer: yes"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def query_endpoint(url, **options):
    return dict(create_explainer(url, ModelOptions(**options)).explain([INPUT]))[0]


def get_prompt(request):
    return request["messages"][0]["content"]


@pytest.mark.parametrize("options", [{}, {"answer_pattern": "(?P<explanation>.+)"}])
def test_a_truncated_reply_is_not_used(endpoint, options):
    endpoint.reply = lambda _: {"message": {"content": "Yes, because a dog is not"}, "finish_reason": "length"}
    answer = query_endpoint(endpoint.url, **options)
    assert (answer.parsed, answer.explanation.startswith("[cut off"), len(endpoint.requests)) == (False, True, 1)


@pytest.mark.parametrize(
    "refusal",
    [
        error(400, "The prompt triggered our content management policy.", code="content_filter"),
        {"message": {"content": None}, "finish_reason": "content_filter"},
        {"message": {"content": None, "refusal": "I can't help with that."}, "finish_reason": "stop"},
    ],
)
def test_a_content_filter_costs_one_answer_and_not_the_audit(endpoint, refusal):
    endpoint.reply = lambda request: refusal if "fight" in get_prompt(request) else REPLY
    inputs = [("Two men fight.", "Men are angry."), INPUT]
    result = package.audit(inputs, model=endpoint.url, budget=2, task="other")
    assert [case.original.parsed for case in result.cases] == [False, True]
    assert result.unparseable[0].explanation.startswith("[refused]")


def test_unusable_answers_stop_the_audit_early_and_a_better_prompt_then_runs(bnf, endpoint, tmp_path):
    endpoint.reply = lambda request: REPLY if "Why?" in get_prompt(request) else "Lovely weather today!"
    rows = tmp_path / "rows.csv"
    rows.write_text("premise,hypothesis\n" + "".join(f"A dog runs {n} miles.,An animal runs.\n" for n in range(20)))
    command = ["audit", rows, "--out", tmp_path / "out", "--model", endpoint.url]
    outcome = bnf(*command)
    assert (outcome.status, "Lovely weather today!" in outcome.err, len(endpoint.requests)) == (2, True, 8)
    outcome = bnf(*command, "--prompt", "{premise} {hypothesis} Why?", "--limit", 1, "--budget", 2)
    assert (outcome.status, "2 requests, 20 tokens read and 6 written" in outcome.out) == (0, True)


@pytest.mark.parametrize("is_deterministic", [True, False])
def test_a_pair_is_reported_only_if_it_reproduces(endpoint, is_deterministic):
    def reply(request):
        asked_before = endpoint.requests.count(request) > 1
        agrees = INPUT[1] in get_prompt(request) or (asked_before and not is_deterministic)
        return REPLY if agrees else "A dog is not an animal. Answer: no"

    endpoint.reply = reply
    summary = package.audit([INPUT], model=endpoint.url, budget=4, judge="templates").summary
    assert (summary["pairs"], summary["unreproduced_pairs"]) == (is_deterministic, not is_deterministic)
    assert (summary["queries"], summary["confirmations"], len(endpoint.requests)) == (4, 2, 4)


def test_a_real_server_gives_what_the_same_model_gives_in_process(tmp_path):
    options = {"prompt": "{premise} {hypothesis} True? Say why in a few words.", "max_tokens": 12}
    options["answer_pattern"] = r"(?P<explanation>\w+\W+\w+)"
    local, port = create_explainer(SMOL, ModelOptions(**options)).explain_unbatched(*INPUT), find_free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", SMOL, "--host", "127.0.0.1", "--port", port]
    with run_process(command, port, tmp_path / "server.log", HF_HUB_OFFLINE="1"):
        served = ModelOptions(served_model=SMOL, concurrency=1, timeout=180, **options)
        result = package.audit(
            [INPUT], model=f"http://127.0.0.1:{port}/v1", options=served, budget=2, judge="templates"
        )
    assert result.cases[0].original == local
    assert (result.summary["queries"], result.summary["unparseable"]) == (2, 0)
    assert result.summary["prompt_tokens"] > result.summary["completion_tokens"] > 0
