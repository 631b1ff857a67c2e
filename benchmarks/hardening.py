"""What hardening costs: label accuracy and checkable claims, on the same random e-SNLI rows before and after.

What it gains is shown by `benchmarks.audit`, with and without `--model hardened`.
"""

from pathlib import Path

from benchmarks.audit import sample_esnli_rows
from benchmarks.common import create_parser, format_proportion, print_table
from bnf.explain.changes import compute_paired_interval
from bnf.explain.judging.rulebook import load_rules
from bnf.explain.judging.statements import extract_statements
from bnf.explain.models.shipped import load_explainer, load_hardened
from bnf.explain.results import Answer


def count_checkable_claims(answer: Answer) -> int:
    """Return the number of claims that a template matches, without echoes."""
    statements = extract_statements(answer.explanation, load_rules())
    return sum(one.claim is not None and not one.is_echo_of(answer.hypothesis) for one in statements)


def main(data: Path, weights: Path | None, validation: bool, rows: int) -> None:
    sample = sample_esnli_rows(data, rows, validation=validation)
    inputs = list(zip(sample["premise"], sample["hypothesis"], strict=True))
    explainers = {"Default": load_explainer(), "Hardened": load_explainer(weights) if weights else load_hardened()}
    lines, is_correct = [], {}
    for name, explainer in explainers.items():
        answers = [answer for _, answer in explainer.explain(inputs)]
        is_correct[name] = [answer.label == label for answer, label in zip(answers, sample["label"], strict=True)]
        claims = sum(map(count_checkable_claims, answers)) / len(answers)
        words = sum(len(answer.explanation.split()) for answer in answers) / len(answers)
        lines.append([name, format_proportion(is_correct[name]), f"{claims:.3f}", f"{words:.1f}"])
    print_table([f"{len(inputs)} inputs", "Label accuracy", "Checkable claims an explanation", "Words"], lines)
    low, high = compute_paired_interval(is_correct["Default"], is_correct["Hardened"])
    print(f"The change in accuracy lies between {100 * low:+.1f} and {100 * high:+.1f} points.")


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    main(**vars(parser.parse_args()))
