"""The inconsistency search against the paper's method, on random e-SNLI rows with distinct premises."""

import random
from pathlib import Path
from typing import get_args

import pandas as pd
import plotly.graph_objects as go

from benchmarks.common import create_parser, format_proportion, print_table
from bnf.explain.audit import DEFAULT_BUDGET, Auditor
from bnf.explain.data import read_inputs
from bnf.explain.judging.rulebook import load_rules
from bnf.explain.judging.tokens import extract_content_words, is_negated, tokenize
from bnf.explain.models.explainers import resolve_model
from bnf.explain.models.options import ModelOptions
from bnf.explain.models.shipped import load_reverser
from bnf.explain.probing.full import is_taxonomic
from bnf.explain.results import PAIR_COLUMNS, Audit, Method, Pair
from bnf.files.output import write_csv
from bnf.files.tables import Table
from bnf.viz.audit.figures import compute_yield_curve
from bnf.viz.figures import apply_layout

PAIRS_TO_JUDGE = 100


def _flag_novel_cases(audit: Audit) -> list[bool]:
    """For each input, whether it has a pair that no input before it has."""
    seen: set[str] = set()
    is_first = []
    for case in audit.cases:
        topics = {pair.topic for pair in case.unechoed_pairs}
        is_first.append(bool(topics - seen))
        seen |= topics
    return is_first


def _restates_no_hypothesis(pair: Pair) -> bool:
    """Stricter than being no echo: "A girl who runs is playing" restates "There is a girl playing"."""
    for answer, clause in ((pair.a, pair.clause_a), (pair.b, pair.clause_b)):
        asked = set(extract_content_words(answer.hypothesis)) - {"least", "one"}
        if is_negated(clause) == is_negated(answer.hypothesis) and asked <= set(extract_content_words(clause)):
            return False
    return True


def sample_esnli_rows(data: Path, count: int, *, validation: bool) -> pd.DataFrame:
    """Random rows with distinct premises. A smaller count gives the first of a larger one's."""
    rows = read_inputs(data / f"esnli/{'dev' if validation else 'test'}.csv.gz").rows
    return rows.sample(frac=1, random_state=0).drop_duplicates("premise").head(count)


def compute_measures(audit: Audit, labels: list[str]) -> dict[str, object]:
    """Return one method's measures by name."""
    summary, cases = audit.summary, audit.cases
    usable = [answer.parsed for case in cases for answer in case.answers]
    return {
        "Inputs with a pair that is no echo": format_proportion(case.unechoed_pairs for case in cases),
        "... that does more than relate two nouns": format_proportion(
            any(not is_taxonomic(pair, load_rules()) for pair in case.unechoed_pairs) for case in cases
        ),
        "... counting each contradiction for one input only": format_proportion(_flag_novel_cases(audit)),
        "... in which neither clause holds all of its hypothesis": format_proportion(
            any(map(_restates_no_hypothesis, case.unechoed_pairs)) for case in cases
        ),
        "... with the input's own explanation": format_proportion(
            any(one.own for one in case.unechoed_pairs) for case in cases
        ),
        "Inputs with a pair or an echo": format_proportion(case.pairs for case in cases),
        "Queries an input": f"{summary['queries'] / len(cases):.1f}",
        "Pairs; echoes": f"{summary['unechoed_pairs']}; {summary['pairs'] - summary['unechoed_pairs']}",
        "Clashes that did not reproduce": summary["unreproduced_pairs"],
        "Usable answers": format_proportion(usable),
        "Label accuracy": format_proportion(
            case.original.label == label for case, label in zip(cases, labels, strict=True)
        ),
    }


def _measure_reconstruction(audit: Audit, weights: Path | None) -> str:
    """Return how often the reverser reconstructs the exact hypothesis from its explanation."""
    requests = [(case.premise, case.original.explanation, 0) for case in audit.cases]
    reversals = load_reverser(weights).reverse(requests)
    return format_proportion(
        tokenize(hypothesis) == tokenize(audit.cases[index].hypothesis) for index, hypothesis in reversals
    )


def _plot_yield(audits: dict[str, Audit], budget: int, path: Path) -> None:
    figure = go.Figure()
    for name, audit in audits.items():
        figure.add_scatter(x=list(range(1, budget + 1)), y=compute_yield_curve(audit, budget), name=name)
    figure.update_xaxes(title="queries allowed an input").update_yaxes(title="inputs with a pair", tickformat=".0%")
    apply_layout(figure, 360).write_html(path)


def main(
    data: Path,
    weights: Path | None,
    validation: bool,
    rows: int,
    model: str | None,
    budget: int,
    methods: list[Method],
    out: Path,
) -> dict[str, Audit]:
    sample = sample_esnli_rows(data, rows, validation=validation)
    auditor = Auditor(resolve_model(model, ModelOptions(), weights), budget=budget, weights=weights)
    audits = {}
    for name in methods:
        audits[name] = audit = auditor.run(Table(sample, []), name, cache=out / "queries.jsonl")
        sampled_pairs = random.Random(0).sample(audit.unechoed_pairs, min(PAIRS_TO_JUDGE, len(audit.unechoed_pairs)))
        write_csv(out / f"{name}_pairs.csv", PAIR_COLUMNS, (list(pair.to_dict().values()) for pair in sampled_pairs))
    columns = [compute_measures(audit, list(sample["label"])) for audit in audits.values()]
    lines = [[measure, *(figures[measure] for figures in columns)] for measure in columns[0]]
    print_table([f"{len(sample)} inputs", *audits], lines)
    if model is None:
        print("Hypotheses that the reverser reconstructs exactly:", _measure_reconstruction(audit, weights))
    _plot_yield(audits, budget, out / "yield.html")
    return audits


if __name__ == "__main__":
    parser = create_parser(__doc__)
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--model")
    parser.add_argument("--budget", type=int, default=DEFAULT_BUDGET)
    parser.add_argument("--methods", nargs="+", choices=get_args(Method), default=["full", "paper"])
    parser.add_argument("--out", type=Path, required=True, help="for the query cache, the pairs to judge and the plot")
    main(**vars(parser.parse_args()))
