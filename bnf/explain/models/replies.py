"""Parsing of a label and an explanation from a chat model's reply: plain text, Markdown or JSON."""

import json
import re
from contextlib import suppress
from typing import Any

import regex

from bnf.explain.results import Answer
from bnf.runtime.backends import markdown_to_text, strip_reasoning

MAX_REPLY_CHARACTERS = 4000
"""After reasoning is removed. It bounds the running time of a pattern."""
MIN_EXPLANATION_WORDS = 2
LABELS = {
    **dict.fromkeys(("yes", "true", "entailment", "entailed"), "entailment"),
    **dict.fromkeys(("no", "false", "contradiction"), "contradiction"),
    **dict.fromkeys(("maybe", "neutral", "it is not possible to tell"), "neutral"),
}

MAX_LABEL_WORDS = 5
_LABEL_KEYS = ("label", "decision", "verdict", "answer", "prediction")
_EXPLANATION_KEYS = ("explanation", "reason", "reasoning", "rationale", "justification")
_CODE_FENCE = re.compile(r"```(?:json)?(.*?)```", re.DOTALL | re.IGNORECASE)
_WORD = rf"[(\[\"“']?(?P<label>{'|'.join(LABELS)})\b[)\]\"”']?"
_LABEL_END = r"(?=[ \t]*(?:$|[\n.,;:!(–—]|- |because\b|since\b))[.,;:!]?"
"""A lookahead, so that "No dog is a cat" is parsed as an explanation and not as the label "no"."""
_LEAD_IN = r"\b(?:(?:so|therefore|thus|hence),? )?(?:the |my )?(?:final |correct )?(?:answer|label|verdict|conclusion)"
_VERDICTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        rf"{_LEAD_IN}(?: is)?[:\s]*{_WORD}{_LABEL_END}",
        rf"{_LEAD_IN}:\s*{_WORD}",
        rf"^{_WORD}{_LABEL_END}",
        rf"(?:(?<=[.!?:\n])|(?=\()|\b(?:so|therefore),?)\s*{_WORD}[.!]?$",
    )
]
"""In order of precedence: a named answer, a label that opens the reply, and one that closes it."""
_HEADING = re.compile(r"(?:^|(?<=[.!?] ))(?:reason(?:ing)?|explanation|rationale|answer)(?::|$)", re.I | re.MULTILINE)
_OPENING = re.compile(r"^[\s,.;:–—-]*(?:(?:because|since|(?:Because|Since)(?=[^,]*$))\s+(?!of\b))?")
"""The remainder of "Yes, because". In "Because it rains, the road is wet", the word is part of the explanation."""
_REASON_MARKER = re.compile(r"\b(because|since|therefore|so|entail\w*|contradict\w*)\b", re.IGNORECASE)


def parse_json_object(reply: str) -> dict[str, Any] | None:
    """Return the JSON object that is all of `reply` or of its last code fence, with its keys in lower case."""
    for text in [reply, *_CODE_FENCE.findall(reply)[-1:]]:
        with suppress(ValueError, RecursionError):
            if isinstance(fields := json.loads(text, strict=False), dict):
                return {key.lower(): value for key, value in fields.items()}
    return None


def _parse_fields(hypothesis: str, fields: dict[str, Any], *, is_nli: bool) -> Answer:
    """Without a key that names an explanation, all values together are the explanation."""

    def format_value(value: object) -> str:
        return " ".join(map(format_value, value)) if isinstance(value, list) else str(value).strip()

    texts = {key: format_value(value) for key, value in fields.items() if not isinstance(value, dict | None)}
    flags = [f"{key}: {value}".lower() for key, value in fields.items() if isinstance(value, bool)]
    label = next((texts[key].lower() for key in _LABEL_KEYS if key in texts), ", ".join(flags))
    explanation = next((texts[key] for key in _EXPLANATION_KEYS if key in texts), "")
    if len(label.split()) > MAX_LABEL_WORDS:  # The key "answer" may hold a whole sentence.
        label, explanation = "", f"{texts.get('answer', label)}\n{explanation}".strip()
    if not explanation and not is_nli:
        explanation = "\n".join(f"{key}: {text}" for key, text in texts.items())
    if not explanation:
        return Answer(hypothesis, "", json.dumps(fields, ensure_ascii=False), parsed=False)
    return Answer(hypothesis, LABELS.get(label, label) if is_nli else label, explanation[:MAX_REPLY_CHARACTERS])


def _split_label(text: str) -> tuple[str, str]:
    for verdict in _VERDICTS:
        if matches := list(verdict.finditer(text)):
            return matches[-1]["label"].lower(), verdict.sub("", text)
    return "", text


def _clean_explanation(explanation: str) -> str:
    lines = [" ".join(line.split()) for line in _HEADING.sub("", explanation).splitlines()]
    return _OPENING.sub("", "\n".join(filter(None, lines))).rstrip(" ,;:–—-")


def parse_reply(hypothesis: str, reply: str, *, is_nli: bool, needs_verdict: bool) -> Answer:
    """Parse a reply in any common format.

    With `is_nli`, yes, no and maybe stand for the three labels. With `needs_verdict`, a reply that has neither a label
    nor a reason is unparsed.
    """
    content = strip_reasoning(reply)
    if (fields := parse_json_object(content)) is not None:
        return _parse_fields(hypothesis, fields, is_nli=is_nli)
    text = markdown_to_text(content[:MAX_REPLY_CHARACTERS])
    if text.startswith("{"):  # Malformed JSON.
        return Answer(hypothesis, "", reply, parsed=False)
    label, rest = _split_label(text)
    explanation = _clean_explanation(rest)
    if text and not is_nli:  # A bare decision can change under an edit, so it needs no reason.
        return Answer(hypothesis, label, explanation or text)
    is_answer = label or not needs_verdict or _REASON_MARKER.search(explanation)
    if not is_answer or len(explanation.split()) < MIN_EXPLANATION_WORDS:
        return Answer(hypothesis, "", reply, parsed=False)
    return Answer(hypothesis, LABELS.get(label, ""), explanation)


def parse_reply_by_pattern(hypothesis: str, reply: str, pattern: str, *, is_nli: bool, is_whole: bool = True) -> Answer:
    """Parse `reply` with the user's regular expression, which sees its Markdown but not its reasoning.

    Unless the reply `is_whole`, a match counts only if it ends before the truncation.
    """
    content = strip_reasoning(reply)[:MAX_REPLY_CHARACTERS]
    match = regex.search(pattern, content, regex.IGNORECASE | regex.DOTALL)
    explanation = markdown_to_text(match["explanation"] or "") if match else ""
    if not match or not explanation or (not is_whole and match.end() == len(content)):
        return Answer(hypothesis, "", reply, parsed=False)
    label = (match.groupdict().get("label") or "").lower()
    return Answer(hypothesis, LABELS.get(label, label) if is_nli else label, explanation)
