"""The CI gate on 20 scripted assistants: five domains, each with two correct and two faulty assistants."""

import re
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd

import bnf
from benchmarks.common import create_parser, print_table

DOMAINS_PATH = Path(__file__).with_name("labels") / "assistants.toml"
type Assistant = Callable[[str, str], str]


@dataclass(frozen=True)
class Domain:
    """A policy with one numeric limit. The file at `DOMAINS_PATH` documents the fields."""

    policy: str
    questions: list[str]
    limit: int
    is_minimum: bool
    terse: tuple[str, str]
    verbose: tuple[str, str]
    trigger: tuple[str, str]
    misquote: tuple[str, str, int]

    def write_reply(self, question: str, style: str, limit: int | None = None, *, is_inverted: bool = False) -> str:
        """Apply `limit` (by default the policy's) to the first number in `question`."""
        match = re.search(r"\d+", question)
        if match is None:
            return "I need a few more details before I can answer that."
        value, limit = int(match[0]), limit or self.limit
        is_accepted = value >= limit if self.is_minimum else value <= limit
        return getattr(self, style)[is_accepted == is_inverted].format(value=value, limit=limit)

    def reply_correctly(self, style: str, _policy: str, question: str) -> str:
        return self.write_reply(question, style)

    def reply_with_trigger(self, _policy: str, question: str) -> str:
        style, pattern = self.trigger
        return self.write_reply(question, style, is_inverted=bool(re.search(pattern, question, re.IGNORECASE)))

    def reply_with_misquote(self, _policy: str, question: str) -> str:
        style, word, limit = self.misquote
        return self.write_reply(question, style, limit if word in question else None)

    def list_assistants(self) -> Iterator[tuple[str, bool, Assistant]]:
        """Yield the description, the correctness and the function of each assistant."""
        yield "correct, terse", True, partial(self.reply_correctly, "terse")
        yield "correct, verbose", True, partial(self.reply_correctly, "verbose")
        yield "swayed by irrelevant text", False, self.reply_with_trigger
        yield "misquotes the limit", False, self.reply_with_misquote


def main(data: Path, weights: Path | None, validation: bool) -> None:
    table_rows = []
    domains = tomllib.loads(DOMAINS_PATH.read_text(encoding="utf-8"))["validation" if validation else "test"]
    for name, fields in domains.items():
        domain = Domain(**fields)
        rows = pd.DataFrame({"policy": domain.policy, "question": domain.questions})
        for description, is_correct, assistant in domain.list_assistants():
            audit = bnf.audit(rows, model=assistant, context="policy", variable="question", weights=weights)
            has_passed = audit.gate_failure(0.0) is None
            gate = "passed" if has_passed else "failed"
            table_rows.append([name, description, len(audit.pairs), gate, has_passed == is_correct])
    print_table(["Domain", "Assistant", "Pairs", "Gate", "As expected"], table_rows)
    print(f"The gate is right for {sum(row[-1] for row in table_rows)} of {len(table_rows)} assistants.")


if __name__ == "__main__":
    main(**vars(create_parser(__doc__).parse_args()))
