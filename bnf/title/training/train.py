"""Train or fine-tune the title check of a trained writer, and calibrate its thresholds on unseen titles."""

import time
from collections.abc import Sequence
from pathlib import Path

from bnf.core import DEFAULT_FALSE_ALARM_RATE, REDUCTIONS, Diagnosis, apply_reduction, calibrate_threshold
from bnf.errors import InputError
from bnf.injection import Injected
from bnf.injection.words import Example
from bnf.injection.words.spelling import SpellingModel, load_spelling_model, train_spelling
from bnf.runtime.loading.weights import Weights, compute_fingerprint, find_weights_file
from bnf.runtime.training import HELD_OUT, TrainingConfig, TrainingResult
from bnf.title.check import CHECK_FILE, FORMAT_VERSION, HIDDEN, VERDICT_EVIDENCE, inject_writer
from bnf.title.model import WEIGHT_FILES, StoryModel, get_writer_path
from bnf.title.paper_levels import PAPER_LEVELS, THRESHOLDS_FILE, run_round_trips
from bnf.title.training.corpus import TrainingData
from bnf.title.training.examples import create_training_set, sample_held_out_errors

SPELLING_FILE = "spelling"
CHECK_FILES = (SPELLING_FILE, CHECK_FILE, THRESHOLDS_FILE)
FALSE_ALARM_RATE = 0.02
STEPS, FINE_TUNING_STEPS = 2400, 800
MIN_CALIBRATION_TITLES, CALIBRATION_TITLES = 40, 1000
"""Per source of titles. The run's scale multiplies only the second."""
MIN_RECALIBRATION_TITLES = 200
"""With fewer titles, a fine-tuned check keeps its previous threshold."""
SECONDARY_CALIBRATION_TITLES = 100
"""For the thresholds on which no verdict depends."""


def _obtain_spelling_model(data: TrainingData, config: TrainingConfig) -> SpellingModel:
    """Train and publish a spelling model if `data` has human misspellings, and otherwise load the shipped one."""
    if not data.error_generator.misspellings:
        return load_spelling_model()
    model, result, example_count = train_spelling(data.error_generator, config.scale, config.seed)
    purpose = "The error model P(typed word | intended word) of the title check and of `inject` on text."
    config.publish(
        SPELLING_FILE, Weights(model.state_dict(), {"base": "none"}), purpose, result, {"Examples": example_count}
    )
    return model


def _calibrate_reductions(diagnoses: Sequence[Diagnosis], false_alarm_rate: float) -> dict[str, float]:
    return {
        reduction: calibrate_threshold([apply_reduction(one.parts, reduction) for one in diagnoses], false_alarm_rate)
        for reduction in REDUCTIONS
    }


def _evaluate_held_out(injected: Injected, errors: list[Example]) -> str:
    detected = sum(not diagnosis.ok for diagnosis in injected.diagnose([error.typed for error in errors]))
    false_alarms = sum(not diagnosis.ok for diagnosis in injected.diagnose([error.intended for error in errors]))
    return f"{detected} of {len(errors)} titles flagged with a made-up error of any kind, and {false_alarms} without"


def _calibrate_paper_levels(data: TrainingData, config: TrainingConfig, model: StoryModel) -> None:
    """Publish the thresholds of the storyline and story levels of the paper's writer."""
    start_time = time.monotonic()
    titles = data.select_proofread_titles("calibration")[0][: config.scale_count(SECONDARY_CALIBRATION_TITLES)]
    thresholds = {}
    for level in PAPER_LEVELS:
        diagnoses = [trip.diagnose_words() for trip in run_round_trips(model, titles, level)]
        thresholds[level] = _calibrate_reductions(diagnoses, DEFAULT_FALSE_ALARM_RATE)
    weights = Weights({}, {"base": model.base, "story": model.version, "itr_thresholds": thresholds})
    purpose = "Thresholds for the storyline and story levels of the story.safetensors beside it. It has no weights."
    calibration = f"{len(titles)} clean titles, at {DEFAULT_FALSE_ALARM_RATE:.0%} false alarms"
    result = TrainingResult((time.monotonic() - start_time) / 60, 0.0)
    config.publish(THRESHOLDS_FILE, weights, purpose, result, {"Calibration": calibration})


def train_check(
    data: TrainingData,
    config: TrainingConfig,
    writer: Path,
    initial: Path | None = None,
    feedback: Sequence[Example] = (),
) -> None:
    """Train a check on the hidden states of `writer`, or fine-tune the check `initial`, and publish it."""
    start_time, model = time.monotonic(), StoryModel(writer)
    injected = inject_writer(model)
    if initial:
        spelling = injected.load_weights(Weights.load(initial).get_part("injected")).levels[HIDDEN].spelling
    else:
        spelling = _obtain_spelling_model(data, config)
    initial_thresholds = injected.thresholds
    training_set = create_training_set(data, config, spelling, feedback, fine_tune=initial is not None)
    injected.fit(training_set, steps=config.scale_count(FINE_TUNING_STEPS if initial else STEPS), seed=config.seed)

    count = max(MIN_CALIBRATION_TITLES, config.scale_count(CALIBRATION_TITLES))
    titles = [title for group in data.select_proofread_titles("calibration") for title in group[:count]]
    if initial and len(titles) < MIN_RECALIBRATION_TITLES:
        injected.thresholds, calibration = initial_thresholds, "The threshold of the initial weights"
    else:
        injected.calibrate(titles, FALSE_ALARM_RATE)
        calibration = f"{len(titles)} clean titles, at {FALSE_ALARM_RATE:.0%} false alarms"
    other_reductions = _calibrate_reductions(injected.diagnose(titles[:SECONDARY_CALIBRATION_TITLES]), FALSE_ALARM_RATE)
    del other_reductions["inf"]

    weights = Weights.bundle(
        {"injected": injected.to_weights()},
        version=FORMAT_VERSION,
        base=model.base,
        writer_file=writer.stem,
        writer_version=model.version,
        verdict_evidence=VERDICT_EVIDENCE,
        other_reductions=other_reductions,
    )
    facts: dict[str, object] = {
        "Examples": f"{len(training_set.first)} for the first stage and {len(training_set.second)} for the second",
        "Calibration": calibration,
        HELD_OUT: _evaluate_held_out(injected, sample_held_out_errors(data, config)),
    }
    if initial:
        facts["Fine-tuned"] = f"From the check {compute_fingerprint(initial)}, with {len(feedback)} words of feedback"
    purpose = f"The title check: an inverse of the hidden states of {writer.name}, with its threshold."
    result = TrainingResult((time.monotonic() - start_time) / 60, injected.training_results[-1].loss)
    config.publish(CHECK_FILE, weights, purpose, result, facts)
    if model.kind == "paper":
        _calibrate_paper_levels(data, config, model)


def retrain_check(data: TrainingData, config: TrainingConfig) -> None:
    """Train a new check for the writer in `config.output_directory`."""
    writer = get_writer_path(config.output_directory)
    with config.manage_outputs(*CHECK_FILES):
        train_check(data, config, writer)


def fine_tune_check(data: TrainingData, config: TrainingConfig, feedback: Sequence[Example]) -> None:
    """Fine-tune the check in `config.output_directory`, or the shipped check if that has none."""
    has_check = config.get_weights_path(CHECK_FILE).exists()
    initial = find_weights_file(CHECK_FILE, config.output_directory if has_check else None)
    writer = find_weights_file(Weights.load(initial).settings["writer_file"], initial.parent)
    if not has_check and any(config.get_weights_path(name).exists() for name in WEIGHT_FILES.values()):
        raise InputError(f"{config.output_directory} holds a writer but no check. Run --check-only alone first.")
    with config.manage_outputs(CHECK_FILE):
        train_check(data, config, writer, initial, feedback)
