"""Paired comparisons of the conditions, among the participants of one design. Designs are never pooled."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from scipy import stats

from bnf.study.analysis.blind import BlindResults, build_judgments_table
from bnf.study.analysis.statistics import MIN_SAMPLE_SIZE, Comparison, correct_family
from bnf.study.analysis.tables import RATING_PREFIX, build_people_table, build_trials_table
from bnf.study.design import Design, get_controls
from bnf.study.migrations import map_inferred_design_ids
from bnf.study.records import INCLUDED, Record


def compare_paired(
    name: str, first: pd.DataFrame, second: pd.DataFrame, column: str, by: Sequence[str] = ("participant",)
) -> Comparison:
    """Compare `first` minus `second` per unit `by[0]`, matching rows on the remaining columns of `by`."""
    first_means, second_means = (trials.groupby(list(by))[column].mean() for trials in (first, second))
    differences = (first_means - second_means).dropna()
    return Comparison(name, differences.groupby(by[0]).mean().tolist())


@dataclass(frozen=True)
class Cohort:
    """The writers who took part under one design."""

    id: str
    records: Sequence[Record]
    blind: BlindResults

    @property
    def design(self) -> Design | None:
        """The recorded design, or None for logs up to release 0.2.0."""
        return next((record.design for record in self.records if record.design), None)

    @cached_property
    def included(self) -> list[Record]:
        """The records of the participants who finished and passed the attention check."""
        return [record for record in self.records if record.status == INCLUDED]

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The included participants' stories."""
        return build_trials_table(self.included)

    @cached_property
    def people(self) -> pd.DataFrame:
        """The included participants."""
        return build_people_table(self.included)

    @property
    def controls(self) -> list[str]:
        """The conditions that BNF is compared with."""
        return get_controls(trial.condition for trial in self.records[0].trials)

    @property
    def conditions(self) -> list[str]:
        """All conditions, with BNF first."""
        return ["bnf", *self.controls]

    @property
    def outcomes(self) -> list[str]:
        """The names of the ratings, the primary one first."""
        if self.design:
            return list(self.design.questions)
        return [column.removeprefix(RATING_PREFIX) for column in self.trials if column.startswith(RATING_PREFIX)]

    @property
    def primary(self) -> str:
        """The primary outcome's column in `trials`."""
        return RATING_PREFIX + self.outcomes[0]

    def select_trials(self, condition: str) -> pd.DataFrame:
        """Return the rows of `trials` under `condition`."""
        return self.trials[self.trials["condition"] == condition]

    def compute_participant_means(self, column: str, condition: str) -> pd.Series:
        """Return each participant's mean of `column` under `condition`."""
        return self.select_trials(condition).groupby("participant")[column].mean().dropna()

    def compare_with_controls(self, column: str) -> list[Comparison]:
        """Compare `column` between BNF and each control, with Holm's correction over the controls."""
        return correct_family(
            [
                compare_paired(name, self.select_trials("bnf"), self.select_trials(name), column)
                for name in self.controls
            ]
        )

    def compare_subgroups(self, control: str) -> list[Comparison]:
        """Return exploratory subgroup comparisons of the primary outcome against `control`."""
        bnf, other, column = self.select_trials("bnf"), self.select_trials(control), self.primary
        matched_columns = ("participant", "planted")
        return [
            compare_paired("Titles with a planted error", bnf[bnf["planted"]], other[other["planted"]], column),
            compare_paired("Other titles", bnf[~bnf["planted"]], other[~other["planted"]], column),
            compare_paired("BNF spoke up", bnf[bnf["spoke_up"]], other, column, matched_columns),
            compare_paired("BNF stayed silent", bnf[~bnf["spoke_up"]], other, column, matched_columns),
            compare_paired("By prompt, not by participant", bnf, other, column, ["prompt"]),
        ]

    def compare_positions(self) -> Comparison:
        """Compare the primary outcome between the last and the first assistant."""
        position = self.trials["position"]
        last, first = self.trials[position == position.max()], self.trials[position == 1]
        return compare_paired("Last assistant less first", last, first, self.primary)

    def count_preferences(self) -> Counter[str]:
        """Count the participants who prefer each condition, or `neither`."""
        return Counter(self.people["preferred"])

    def compute_preference_p(self, control: str) -> float | None:
        """Return the p-value of a sign test among the participants who prefer either BNF or `control`."""
        counts = self.count_preferences()
        decided = counts["bnf"] + counts[control]
        return float(stats.binomtest(counts["bnf"], decided).pvalue) if decided >= MIN_SAMPLE_SIZE else None

    def list_writer_versions(self) -> list[str]:
        """Return the writer versions that generated text for the included participants."""
        versions: set[str | None] = set()
        for record in self.included:
            versions.update(event.details.get("weights") for event in record.get_events("generation"))
        return sorted(filter(None, versions))


@dataclass(frozen=True)
class Analysis:
    """The tables and cohorts of one study's logs."""

    records: Sequence[Record]
    problems: Sequence[str] = ()
    """One message for each log or row that could not be read."""

    @cached_property
    def _design_id_aliases(self) -> dict[str, str]:
        return map_inferred_design_ids(self.records)

    @cached_property
    def statuses(self) -> Counter[str]:
        """The number of participants with each status. Raters are counted separately."""
        return Counter(f"rater: {record.status}" if record.is_rater else record.status for record in self.records)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """Every rated story, of all designs."""
        return build_trials_table(self.records).replace({"design": self._design_id_aliases})

    @cached_property
    def people(self) -> pd.DataFrame:
        """One row per participant who consented."""
        return build_people_table(self.records).replace({"design": self._design_id_aliases})

    @cached_property
    def judgments(self) -> pd.DataFrame:
        """Every judgment of the blind stage."""
        return build_judgments_table(self.records)

    @cached_property
    def cohorts(self) -> list[Cohort]:
        """One cohort per design, in descending order of included participants."""
        groups = defaultdict(list)
        for record in self.records:
            if not record.is_rater and record.design_id:
                groups[self._design_id_aliases.get(record.design_id, record.design_id)].append(record)
        cohorts = [Cohort(name, group, BlindResults.from_table(self.judgments, name)) for name, group in groups.items()]
        return sorted(cohorts, key=lambda cohort: (-len(cohort.included), cohort.id))

    @property
    def unknown_parameters(self) -> Counter[str]:
        """For each unknown link parameter, the number of participants who had it and no id."""
        names = Counter[str]()
        for record in self.records:
            names.update(record.consent.get("unknown_parameters", []))
        return names
