"""Simulated participants, who go through a study without a browser or a model."""

import json
from pathlib import Path

import numpy as np

from bnf.study.analysis.blind import encode_clusters
from bnf.study.analysis.statistics import ALPHA, Comparison, compare_clustered
from bnf.study.design import load_design
from bnf.study.flow import NO_PREFERENCE, PAIR_CHOICES, OpenStory
from bnf.study.participants import get_participant_log

VERSION_1 = str(Path(__file__).parents[1] / "released/0.2.0/study.toml")
PAGE = {"title": "=A title", "storyline": "door", "story": "It opened.\n👻\nIt shut.\nThe end."}
STORY_ANSWER = {"page": PAGE, "draft": {"title": PAGE["title"]}, "base": 0, "assisted": True}


def create_small_design(**changes):
    """The default study with one story a condition, from a pool of two planted prompts and a clean one."""
    design = load_design("default")
    return design.model_copy(update={"stories_per_condition": 1, "prompts": design.prompts[:3], **changes})


def create_visitor(study, name, query=""):
    return study.identify_visitor(f"{name}'s-browser-secret", f"?PROLIFIC_PID={name}{query}")


def simulate_participant(study, name, rate=lambda condition: 4, steps=999, attentive=True, query="", judge=None):
    """`rate` gives the rating of a story from its condition, and `judge` a verdict from a pair's two conditions."""
    visitor = create_visitor(study, name, query)
    while (record := study.read_record(visitor)).stage != "done" and record.step < steps:
        answer = {"choice": NO_PREFERENCE, "attention": 2 if attentive else 5, "verdict": PAIR_CHOICES[2]}
        if record.stage == "story":
            answer = STORY_ANSWER | {"page": PAGE | {"story": f"{PAGE['story']} By {name}."}}
            if record.current_trial.planted and record.current_trial.condition == "bnf":
                OpenStory(study, visitor, record.step).log_event("check_shown", {})
        elif record.stage == "ratings":
            answer |= {
                question: rate(record.current_trial.condition) for question in study.get_design(record).questions
            }
        elif record.stage == "pair" and judge and (stories := study.get_current_pair(record)):
            answer["verdict"] = judge([story.trial.condition for story in stories])
        study.advance(visitor, record.step, record.stage, answer)
    return record


def simulate_rejection_rates(judgments, run_count, person_std, effect):
    """Return how often a t-test over pairs and the clustered test are significant for this assignment of judgments.

    The latent preference for the BNF story is `effect`, plus standard normal terms for the pair and the judgment, plus
    a term with `person_std` for the rater and for each writer. A latent value within 0.5 of zero is a tie.
    """
    rng, (pairs, clusterings) = np.random.default_rng(0), encode_clusters(judgments)
    rejections = []
    for _ in range(run_count):
        latent = rng.normal(effect, 1, len(pairs)) + rng.normal(0, 1, pairs.max() + 1)[pairs]
        latent += sum(rng.normal(0, person_std, clusters.max() + 1)[clusters] for clusters in clusterings)
        clustered = compare_clustered("", np.sign(latent) * (abs(latent) > 0.5), pairs, clusterings)
        p_values = Comparison("", clustered.differences).p, clustered.p
        rejections.append([p_value is not None and p_value < ALPHA for p_value in p_values])
    return np.mean(rejections, axis=0)


def rewrite_log(study, name, change):
    """`change` alters each row, a dictionary whose details are parsed."""
    log = get_participant_log(study.directory, name)
    rows = log.read()
    log.path.unlink()
    for row in rows:
        row["details"] = json.loads(row["details"])
        change(row)
        log.append(row | {"details": json.dumps(row["details"])})


def remove_recorded_design(study, name):
    """Make a log look as if 0.2.0 had written it."""

    def remove_new_keys(row):
        for key in ("design", "role", "parameters", "unknown_parameters", "step", "story_id"):
            row["details"].pop(key, None)
        for trial in row["details"].get("trials", []):
            del trial["intended"]

    rewrite_log(study, name, remove_new_keys)
