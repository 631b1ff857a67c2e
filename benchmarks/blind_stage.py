"""False-positive rate and power of the blind stage's test, beside a t-test that treats pairs as independent.

Simulated participants go through the default study, which assigns the pairs. Their judgments are then drawn repeatedly
from a random-effects model.
"""

from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.common import print_table
from bnf.study.analysis.blind import build_judgments_table
from bnf.study.design import load_design
from bnf.study.flow import Study
from bnf.study.participants import read_records
from bnf.study.store import Store
from tests.study.simulated import simulate_participant, simulate_rejection_rates

RUN_COUNT = 2000
WRITER_COUNT = 42
"""The sample size that the default study needs for a medium effect."""
RATER_COUNTS = (0, 20)
SCENARIOS = {
    "No effect, independent pairs": {"person_std": 0, "effect": 0},
    "No effect, people differ": {"person_std": 0.5, "effect": 0},
    "No effect, people differ widely": {"person_std": 1, "effect": 0},
    "BNF better, independent pairs": {"person_std": 0, "effect": 0.7},
}


def assign_pairs(study: Study, rater_count: int) -> pd.DataFrame:
    """Add raters to `study` until it has `rater_count`, and return the judgments of BNF against no check."""
    for index in range(rater_count):
        simulate_participant(study, f"rater{index}", query="&role=rater")
    return build_judgments_table(read_records(study.directory)).query("control == 'none'")


def main() -> None:
    rows = []
    with TemporaryDirectory() as directory:
        study = Study(load_design("default"), Store(Path(directory)))
        for index in range(WRITER_COUNT):
            simulate_participant(study, f"writer{index}")
        for rater_count in RATER_COUNTS:
            judgments = assign_pairs(study, rater_count)
            for scenario, parameters in SCENARIOS.items():
                rates = simulate_rejection_rates(judgments, RUN_COUNT, **parameters)
                rows.append([scenario, rater_count, len(judgments), *(f"{rate:.1%}" for rate in rates)])
    print_table(["Scenario", "Raters who do not write", "Judgments", "t-test over pairs", "Clustered test"], rows)


if __name__ == "__main__":
    main()
