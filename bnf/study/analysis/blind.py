"""The blind stage: which of two stories raters found better, without knowing their conditions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from bnf.study.analysis.statistics import (
    Comparison,
    compare_clustered,
    compute_krippendorff_alpha,
    compute_observed_agreement,
    correct_family,
)
from bnf.study.records import INCLUDED, Record, collect_shared_stories

TIE = "equal"
_COLUMNS = ["rater", "rater_status", "design", "prompt", "control", "bnf_story", "control_story", "bnf_side", "better"]
_COLUMNS += ["bnf_writer", "control_writer"]


def build_judgments_table(records: Sequence[Record]) -> pd.DataFrame:
    """Return one row per judgment, omitting judgments of a story whose writer was erased."""
    stories = collect_shared_stories(records)
    rows = []
    for record in records:
        for judgment in record.get_events("pair"):
            ids, better = judgment.details.get("stories"), judgment.details.get("better")
            if not ids or not stories.keys() >= set(ids):
                continue
            left, right = (stories[story_id] for story_id in ids)
            bnf, control = (left, right) if left.trial.condition == "bnf" else (right, left)
            rows.append(
                {
                    "rater": record.participant,
                    "rater_status": record.status,
                    "design": bnf.design.fingerprint,
                    "prompt": bnf.trial.prompt + 1,
                    "control": control.trial.condition,
                    "bnf_story": bnf.id,
                    "control_story": control.id,
                    "bnf_side": 1 if bnf is left else 2,
                    "better": stories[better].trial.condition if better else TIE,
                    "bnf_writer": bnf.writer,
                    "control_writer": control.writer,
                }
            )
    return pd.DataFrame(rows, columns=_COLUMNS)


def encode_clusters(judgments: pd.DataFrame) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return integer codes for each judgment's pair, and for its rater, BNF writer and control writer."""
    pairs = judgments.groupby(["bnf_story", "control_story"]).ngroup().to_numpy(dtype=int)
    return pairs, [pd.factorize(judgments[column])[0] for column in ("rater", "bnf_writer", "control_writer")]


@dataclass(frozen=True)
class BlindResults:
    """The included raters' judgments of one design's stories."""

    judgments: pd.DataFrame

    @classmethod
    def from_table(cls, judgments: pd.DataFrame, design: str) -> "BlindResults":
        """Select the rows for the fingerprint `design` from the output of `build_judgments_table`."""
        return cls(judgments[(judgments["design"] == design) & (judgments["rater_status"] == INCLUDED)])

    def select_judgments(self, control: str) -> pd.DataFrame:
        """Return the judgments of BNF stories against stories of `control`."""
        return self.judgments[self.judgments["control"] == control]

    def group_verdicts(self, control: str) -> list[list[str]]:
        """Return the raters' verdicts for each pair of a BNF story and a story of `control`."""
        by_pair = self.select_judgments(control).groupby(["bnf_story", "control_story"])
        return [list(judgments["better"]) for _, judgments in by_pair]

    def compare_with_controls(self, controls: Sequence[str]) -> list[Comparison]:
        """Test the mean pair score, from -1 (control) to 1 (BNF), with errors clustered by rater and by writer."""
        family = []
        for control in controls:
            judgments = self.select_judgments(control)
            scores = judgments["better"].map({"bnf": 1, TIE: 0, control: -1}).to_numpy(dtype=float)
            family.append(compare_clustered(control, scores, *encode_clusters(judgments)))
        return correct_family(family)

    def compute_agreement(self, control: str) -> tuple[float | None, float | None]:
        """Return the observed agreement and Krippendorff's alpha."""
        verdicts = self.group_verdicts(control)
        return compute_observed_agreement(verdicts), compute_krippendorff_alpha(verdicts)
