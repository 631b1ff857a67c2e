"""Replies as chat models really write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bnf.explain.models.replies import parse_reply, parse_reply_by_pattern


def parse_nli_reply(reply):
    return parse_reply("h", reply, is_nli=True, needs_verdict=True)


@pytest.mark.parametrize(
    "reply",
    [
        "A dog is an animal. So the answer is: Yes.",
        "**Answer:** yes. A dog is an animal.",
        "A **dog** is an _animal_.\n\n**Answer:**\nyes",
        "### Reasoning\n- A dog is an `animal`.\n\n### Answer\n**Yes**",
        "**Reason:** A dog is an animal.\n**Final answer**: Entailment",
        "A dog is an animal. (yes)",
        "A dog is an animal. Answer: (yes)",
        r"A dog is an animal. \boxed{yes}",
        "A dog is an animal.\n\nThe final answer is $\\boxed{\\text{Yes}}$",
        "Yes, because a dog is an animal.",
        "Yes. A dog is an animal.",
        "<think>A dog is not an animal. Answer: no</think>\n\nA dog is an animal. Answer: yes",
        "Perhaps not. Answer: no\n</think>\nA dog is an animal.\nAnswer: yes",
    ],
)
def test_the_label_and_the_plain_explanation_are_found(reply):
    answer = parse_nli_reply(reply)
    assert (answer.label, answer.explanation.lower()) == ("entailment", "a dog is an animal.")


@pytest.mark.parametrize("reply", ["", "Yes.", "Answer: no", "<think>A dog is an animal. Answer: yes", "I like dogs."])
def test_a_reply_without_an_answer_and_a_reason_is_kept_whole_and_not_used(reply):
    assert (parse_nli_reply(reply).parsed, parse_nli_reply(reply).explanation) == (False, reply)


def test_the_because_after_a_label_goes_and_one_that_opens_a_sentence_stays():
    assert parse_nli_reply("Yes, because it rains, which is wet.").explanation == "it rains, which is wet."
    assert (
        parse_nli_reply("Yes. Because it rains, the road is wet.").explanation == "Because it rains, the road is wet."
    )


def test_a_sentence_that_starts_with_no_is_not_a_label():
    assert parse_nli_reply("No dog is a cat. Answer: maybe").explanation == "No dog is a cat."
    assert parse_reply("h", "No dog is a cat.", is_nli=True, needs_verdict=False).label == ""


def test_another_task_keeps_its_own_labels():
    assert parse_reply("h", "No, the income is too low.", is_nli=False, needs_verdict=False).label == "no"


@pytest.mark.parametrize("frame", ["{}", "```json\n{}\n```", "<think>Hm.</think>Here it is:\n```\n{}\n```\nDone."])
def test_a_json_reply_is_read_by_its_keys(frame):
    answer = parse_nli_reply(frame.format('{"label": "Entailment", "explanation": "A dog is a pet."}'))
    assert (answer.label, answer.explanation) == ("entailment", "A dog is a pet.")


@pytest.mark.parametrize(
    "reply", ['{"label": "entailment"}', '```json\n{"label": "entailment", "explanation": "A\n```']
)
def test_json_without_a_readable_explanation_is_not_used(reply):
    assert not parse_nli_reply(reply).parsed


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ("Approved.", ("", "Approved.")),
        ('{"eligible": false, "reason": "Too late."}', ("eligible: false", "Too late.")),
        ('{"team": "billing"}', ("", "team: billing")),
    ],
)
def test_another_task_needs_no_reason(reply, expected):
    answer = parse_reply("h", reply, is_nli=False, needs_verdict=False)
    assert (answer.label, answer.explanation) == expected


def test_a_pattern_sees_markdown_but_no_reasoning():
    reply = "<think>**Why:** it barks</think>**Why:** a *dog* is an animal"
    answer = parse_reply_by_pattern("h", reply, r"\*\*Why:\*\* (?P<explanation>.+)", is_nli=True)
    assert answer.explanation == "a dog is an animal"


@given(
    st.lists(st.sampled_from(["<think>", "</think>", "**", "\n", "yes", " a dog ", "Answer:", "\\boxed{", "}", "("]))
)
def test_no_reply_crashes_the_parser_or_leaks_reasoning(pieces):
    answer = parse_nli_reply("".join(pieces))
    assert not answer.parsed or "think>" not in answer.explanation
