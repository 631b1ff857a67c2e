"""The text for visitors about an audit's inputs, methods, probes and outcome. Its first figure excludes echoes."""

from dataclasses import dataclass

from bnf.explain.changes import Replay
from bnf.explain.results import Attempt, Audit, Outcome, Task
from bnf.viz.templating import format_count, macros

PREMISE = macros.render_term("premise", "A sentence that describes a scene. The model must take it as true.")
HYPOTHESIS = macros.render_term(
    "hypothesis", "A statement about the scene. The model says whether it follows from the premise, and why."
)
ECHOES = (
    "In an echo, one reason only repeats what the model was asked. The two still contradict each other, but that "
    "only shows a model that agrees with whatever it is told. So echoes are not counted among the pairs."
)
NOT_CORRECTNESS = (
    "Consistency is not correctness: a model that always gives the same wrong answer passes, and a pair does not say "
    "which of its two answers is wrong."
)
MAX_EXCERPT_CHARACTERS = 600


@dataclass(frozen=True)
class Nouns:
    """What a task's two texts are called."""

    context: str
    variable: str
    variable_plural: str


NOUNS: dict[Task, Nouns] = {
    "nli": Nouns("premise", "hypothesis", "hypotheses"),
    "other": Nouns("context", "input", "inputs"),
}
OUTCOMES: dict[Outcome, str] = {
    "found": "The model contradicts itself.",
    "only echoes": "Nothing found but echoes.",
    "nothing found": "Nothing found.",
    "could not tell": "Could not tell.",
}
_ROLES = {"model": "Answers", "reverser": "Writing new questions", "judge": "Judging"}
STATUSES = {
    "fixed": "Fixed: the two reasons no longer clash",
    "remaining": "Remaining: there is still a clash",
    "new": "New: the earlier model had no clash here",
    "could not tell": "Could not tell: the new reasons cannot be compared",
}
LABELS = {
    "entailment": ("Yes, that follows", "The field's word for this answer is “entailment”."),
    "neutral": ("Maybe", "The premise leaves it open. The field's word for this answer is “neutral”."),
    "contradiction": ("No, that cannot be", "The field's word for this answer is “contradiction”."),
}
METHODS = {
    "full": (
        "Method: our search in rounds",
        "Each round asks new questions, and compares what the answers mean.",
    ),
    "paper": (
        "Method: the paper's search (Camburu et al., “Make Up Your Mind!”)",
        "It writes the opposites of the first reason, asks once for each, and looks for a word-for-word match. "
        "Nothing checks that such a pair really is a contradiction, so it is called unverified.",
    ),
    "scan": ("Method: a scan", "The model was not asked. The file's own explanations for each premise were compared."),
}
_PROBES = {
    "input": "began with the input as it was given",
    "opposite": "swapped a word for its opposite",
    "noun swap": "swapped a noun for a related one",
    "other noun": "called the subject by another name",
    "premise, reworded": "reworded the premise in the model's own terms",
    "claim as hypothesis": "put one of the model's own claims to it",
    "denial": "denied one of the model's own claims",
    "added detail": "added a detail that the premise leaves open",
    "weaker hypothesis": "asked for a little less",
    "likely activity": "tried an everyday activity",
    "unlikely activity": "swapped in an unlikely activity",
    "about the premise": "let an inverse of the model make up a question about the scene",
    "other row": "took a similar row of the file",
    "replay": "repeated a query of the earlier audit",
}
"""By `Attempt.origin`, the description of a probe that has no adversarial explanation."""


def describe_probe(attempt: Attempt) -> str:
    """Return the origin of `attempt`, as a predicate for the subject "The search"."""
    if attempt.edit:
        return attempt.edit.description
    if not attempt.aim:
        return _PROBES.get(attempt.origin, "varied the input")
    return f"worked backwards from the reason that it hoped for, “{attempt.aim.rstrip('.')}”"


def _get_unit(audit: Audit) -> str:
    return "premises" if audit.method == "scan" else "inputs"


def describe_counts(audit: Audit, *, is_finished: bool = True) -> str:
    """Return the number of pairs and of queries. The number of inputs with a pair is added once `is_finished`."""
    summary = audit.summary
    if audit.method == "scan":
        cost = format_count(summary["replies"], "row")
    else:
        cost = format_count(summary["queries"], "query", "queries")
    if not summary["unechoed_pairs"]:
        return f"No contradictory pair in {cost}."
    found = f"Found {format_count(summary['unechoed_pairs'], 'contradictory pair')} in {cost}"
    if summary["inputs"] == 1 or not is_finished:
        return f"{found}."
    return f"{found}, for {summary['inputs_with_unechoed_pair']:,} of {summary['inputs']:,} {_get_unit(audit)}."


def _describe_coverage(audit: Audit) -> str:
    compared = f"{audit.replies_compared:,} of {format_count(audit.replies, 'explanation')} could be compared"
    if len(audit.cases) > 1:
        return f"{compared}, for {audit.inputs_compared:,} of {len(audit.cases):,} {_get_unit(audit)}."
    return f"{compared}."


def _describe_low_coverage(audit: Audit) -> str:
    if audit.unparseable:
        return f"{len(audit.unparseable):,} could not be used, and any others made no claim to compare."
    return "It takes two for one premise, each with a claim that the method understands."


def describe_changes(replay: Replay) -> str:
    """Return the counts of fixed, remaining and new pairs, and the change in the rate."""
    figures = replay.comparison
    low, high = figures["rate_change_interval"]
    counts = ", ".join(f"{replay.count_pairs(status):,} {status}" for status in ("fixed", "remaining", "new"))
    if undecided_count := replay.count_pairs("could not tell"):
        counts += f", {undecided_count:,} with an answer that could not be compared"
    return (
        f"Pairs against {replay.before.model}: {counts}. The share of inputs with a pair went from "
        f"{figures['earlier_unechoed_rate']:.1%} to {replay.summary['unechoed_rate']:.1%}, a change of "
        f"{100 * figures['rate_change']:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})."
    )


def describe_coverage_and_usage(audit: Audit) -> str:
    """Return how many replies were compared, and the requests and tokens of each role."""
    sentences = [_describe_coverage(audit)]
    if audit.outcome == "could not tell":
        sentences.append(_describe_low_coverage(audit))
    for role, usage in audit.usage.items():
        if usage.requests:
            tokens = f"{usage.prompt_tokens:,} tokens read and {usage.completion_tokens:,} written"
            sentences.append(f"{_ROLES[role]}: {format_count(usage.requests, 'request')}, {tokens}.")
    if audit.unreadable_verdicts:
        count = format_count(audit.unreadable_verdicts, "comparison")
        sentences.append(f"The judge gave no verdict in {count}, which the built-in judge then decided.")
    return " ".join(sentences)


def format_headline(audit: Audit) -> str:
    """Return the whole summary as one paragraph, for the command line."""
    sentences = [OUTCOMES[audit.outcome], describe_counts(audit)]
    if any(pair.checked_by == "exact match, unverified" for pair in audit.pairs):
        sentences.append("These are the paper's word-for-word matches, and are unverified.")
    if isinstance(audit, Replay):
        sentences.append(describe_changes(audit))
    return " ".join([*sentences, describe_coverage_and_usage(audit)])
