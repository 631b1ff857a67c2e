"""`bnf train`."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from bnf.cli.common import AnswerPattern, OutputDirectory, Overwrite, Prompt, Seed, ServedModel
from bnf.errors import InputError
from bnf.story.options import WriterName

if TYPE_CHECKING:
    from bnf.injection.words import Example
    from bnf.runtime.training import TrainingConfig

app = typer.Typer(help="Rebuild weights from your data. An interrupted run resumes.", no_args_is_help=True)
Data = Annotated[str, Option(help="The training data.")]
Scale = Annotated[float, Option(min=0.0001, help="Multiplies the number of training examples.")]
Terms = Annotated[str, Option(help="The data's source and terms, for the model card.")]


def _format_command_line() -> str:
    """Return the command line for the model card, without `--terms`, which has its own row."""
    kept = ["bnf"]
    arguments = iter(sys.argv[1:])
    for argument in arguments:
        if argument == "--terms":
            next(arguments, None)
        elif not argument.startswith("--terms="):
            kept.append(argument)
    return shlex.join(kept)


def _create_config(out: Path, seed: int, scale: float, terms: str, overwrite: bool) -> "TrainingConfig":
    from bnf.runtime.training import TrainingConfig

    return TrainingConfig(out, seed, scale, _format_command_line(), terms, overwrite)


def _read_word_feedback(directory: Path) -> list["Example"]:
    from bnf.injection.words import Example
    from bnf.study.feedback import read_word_decisions
    from bnf.text.words import Span

    decisions = read_word_decisions(directory)
    if not decisions:
        raise InputError(f"The feedback log in {directory} has no kept words or accepted fixes.")
    return [Example(decision.text, decision.corrected, Span(decision.start, decision.end)) for decision in decisions]


@app.command("story")
def train_story(
    data: Data,
    out: OutputDirectory,
    writer: Annotated[
        WriterName | None, Option(help="paper is the paper's system, which needs YAKE.", show_default=False)
    ] = None,
    base: Annotated[str | None, Option(help="Any causal language model. By default, the shipped writer's.")] = None,
    prose: Annotated[str | None, Option(help="Other stories, for the title check to learn from instead.")] = None,
    titles: Annotated[str | None, Option(help="More clean titles.")] = None,
    misspellings: Annotated[str | None, Option(help="A table of human misspellings: wrong and right.")] = None,
    pairs: Annotated[list[str] | None, Option(help="A table of sound-alikes. May be given more than once.")] = None,
    check_only: Annotated[bool, Option(help="Train only the title check, on the writer that --out holds.")] = False,
    fine_tune: Annotated[
        bool, Option(help="With --check-only: start from the check that --out holds, or else from the shipped one.")
    ] = False,
    feedback: Annotated[
        Path | None,
        Option(help="With --check-only: fine-tune on the kept words and accepted fixes in this log directory."),
    ] = None,
    seed: Seed = 0,
    scale: Scale = 1.0,
    terms: Terms = "Not stated.",
    overwrite: Overwrite = False,
) -> None:
    """The writer and its title check, from a table of `title` and `story`, and perhaps `storyline` and `genre`."""
    if check_only and (writer or base):
        raise InputError("--check-only takes the writer that --out holds, so it takes no --writer or --base.")
    if (fine_tune or feedback) and not check_only:
        raise InputError("--fine-tune and --feedback need --check-only.")
    from bnf.story.training.train import train_story
    from bnf.title.training.corpus import TrainingData
    from bnf.title.training.train import fine_tune_check, retrain_check

    feedback_examples = _read_word_feedback(feedback) if feedback else []
    training_data = TrainingData.read(data, titles, misspellings, pairs or [], prose)
    config = _create_config(out, seed, scale, terms, overwrite)
    if fine_tune or feedback:
        fine_tune_check(training_data, config, feedback_examples)
    elif check_only:
        retrain_check(training_data, config)
    else:
        train_story(training_data, config, writer or "default", base)


@app.command("explain")
def train_explain(
    data: Data,
    out: OutputDirectory,
    base: Annotated[str | None, Option(help="Any encoder-decoder model, for both explainer and reverser.")] = None,
    model: Annotated[str | None, Option(help="Train only a reverser, on this model's own explanations.")] = None,
    from_audit: Annotated[
        list[Path] | None, Option(help="Harden the explainer on this audit of training rows. May be repeated.")
    ] = None,
    weights: Annotated[Path | None, Option(help="With --from-audit: the explainer to harden, if not ours.")] = None,
    prompt: Prompt = None,
    answer_pattern: AnswerPattern = None,
    served_model: ServedModel = None,
    seed: Seed = 0,
    scale: Scale = 1.0,
    terms: Terms = "Not stated.",
    overwrite: Overwrite = False,
) -> None:
    """The explainer and the ReverseJustifier, from a table of `premise`, `hypothesis`, `label` and `explanation`."""
    from bnf.explain.models.options import ModelOptions
    from bnf.explain.training.harden import harden_explainer
    from bnf.explain.training.train import train_explain, train_reverser_for

    config = _create_config(out, seed, scale, terms, overwrite)
    if from_audit and (model or base):
        raise InputError("--from-audit goes on training our own explainer, so it takes no --model or --base.")
    if from_audit:
        harden_explainer(from_audit, data, config, weights)
    elif model:
        train_reverser_for(model, ModelOptions(prompt, answer_pattern, served_model), data, config, base)
    else:
        train_explain(data, config, base)


@app.command("verifier")
def train_verifier(
    data: Data,
    out: OutputDirectory,
    base: Annotated[str | None, Option(help="Start from this NLI model, with the label “entailment”.")] = None,
    seed: Seed = 0,
    scale: Scale = 1.0,
    terms: Terms = "Not stated.",
    overwrite: Overwrite = False,
) -> None:
    """The audit's default judge, from a table of `sentence_a`, `sentence_b` and `contradict`."""
    from bnf.explain.training.verifier import train_verifier

    train_verifier(data, _create_config(out, seed, scale, terms, overwrite), base)


@app.command("image")
def train_image(
    data: Annotated[list[Path], Option(help="A directory of clean photos. May be given more than once.")],
    out: OutputDirectory,
    base: Annotated[str, Option(help="Any Hugging Face or timm image classifier.")] = "microsoft/resnet-18",
    blurred: Annotated[list[Path] | None, Option(help="A directory of photos with real defocus or shake.")] = None,
    start: Annotated[Path | None, Option(help="A directory of weights to start from, instead of the shipped.")] = None,
    from_scratch: Annotated[bool, Option("--from-scratch", help="Start from no weights. Needs a long run.")] = False,
    seed: Seed = 0,
    scale: Annotated[
        float | None, Option(min=0.0001, help="Also train the inverse, on this multiple of 20,000 examples.")
    ] = None,
    terms: Terms = "Not stated.",
    overwrite: Overwrite = False,
) -> None:
    """Calibrate the image guard for a classifier and your photos, which need no labels. Optionally train it."""
    if start and from_scratch:
        raise typer.BadParameter("Give --start or --from-scratch, not both.")
    if blurred and not (scale or from_scratch):
        raise typer.BadParameter("--blurred is training data, so it needs --scale or --from-scratch.")
    from bnf.runtime.loading.weights import find_weights_file
    from bnf.vision.training.train import train_guard

    config = _create_config(out, seed, scale or float(from_scratch), terms, overwrite)
    train_guard(data, config, base, None if from_scratch else find_weights_file("image", start), blurred or [])
