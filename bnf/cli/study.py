"""`bnf study`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from bnf.cli.common import Json, OutputDirectory, Overwrite, Weights, print_result, raise_if_problems
from bnf.errors import BnfError

app = typer.Typer(help="Plan, analyse and look after a user study.", no_args_is_help=True)
StudyFile = Annotated[str, Option("--study", envvar="BNF_STUDY", help="The study's TOML file.")]
TABLE_FILES = ("trials.csv", "participants.csv", "judgments.csv")
_DETECTION_SUMMARY = (
    "{condition}: asks about {caught} of {errors} planted errors, and suggests the intended word for "
    "{intended_word_suggested}. It asks about {real_word_errors_caught} of the {real_word_errors} that are real words, "
    "and about {false_alarms} of {clean_titles} clean titles."
)


@app.command("new")
def create_study(file: Path, overwrite: Overwrite = False) -> None:
    """Write a copy of the default study under a name of its own, to edit."""
    from bnf.files.output import check_overwrite, write_atomically
    from bnf.study.design import create_study_text

    check_overwrite([file], overwrite)
    write_atomically(file, create_study_text(file.stem).encode())
    print(f"Fill in `contact` and check the consent text in {file}. Then run: bnf serve --study {file}")


@app.command("report")
def write_report(
    out: OutputDirectory = Path("study-report"),
    design: StudyFile = "default",
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Write report.html, trials.csv, participants.csv and judgments.csv from the logs."""
    from bnf.files.output import check_overwrite, write_atomically, write_csv
    from bnf.study.design import load_design
    from bnf.study.records import INCLUDED
    from bnf.study.store import open_owner_store
    from bnf.viz.study import read_report

    check_overwrite([out / name for name in ("report.html", *TABLE_FILES)], overwrite)
    with open_owner_store() as store:
        report, analysis = read_report(store, load_design(design).name)
    write_atomically(out / "report.html", report.encode(errors="replace"))
    for name, table in zip(TABLE_FILES, (analysis.trials, analysis.people, analysis.judgments), strict=True):
        cells = table.astype(object).fillna("")
        write_csv(out / name, list(table.columns), cells.to_numpy().tolist())

    writers = sum(not record.is_rater for record in analysis.records)
    text = f"{analysis.statuses[INCLUDED]} of {writers} participants included."
    if len(analysis.cohorts) > 1:
        text += f" They took part under {len(analysis.cohorts)} different designs, which are reported apart."
    people = {"consented": len(analysis.records), **analysis.statuses}
    print_result(people, f"{text} See {out / 'report.html'}", as_json)
    raise_if_problems([f"Left out: {problem}" for problem in analysis.problems])


@app.command("power")
def print_power_analysis(
    effect: Annotated[float, Option(help="Cohen's dz: the mean paired difference over its standard deviation.")] = 0.5,
    points: Annotated[
        float | None, Option(help="In place of --effect: BNF's gain in the rating of a story with a planted error.")
    ] = None,
    alpha: float = 0.05,
    power: float = 0.8,
    design: StudyFile = "default",
    as_json: Json = False,
) -> None:
    """How many participants the study needs, by simulating its design."""
    from bnf.study.analysis.power import RUN_COUNT, analyze_power
    from bnf.study.design import load_design

    result = analyze_power(load_design(design), effect, points, alpha, power)
    text = (
        f"{result.participants} included participants give {power:.0%} power for dz = {result.effect:.2f}, which is a "
        f"gain of {result.points:.2f} points on a story with a planted error.\n"
        f"In {RUN_COUNT:,} simulated studies of that size, every planned comparison ({result.comparisons}) was "
        f"significant in {result.simulated_power:.1%}, two-sided at alpha = {alpha:g} with Holm's correction.\n"
        f"With no effect, any was significant in {result.false_positive_rate:.1%}."
    )
    print_result(asdict(result), text, as_json)


@app.command("errors")
def print_detection_counts(design: StudyFile = "default", weights: Weights = None, as_json: Json = False) -> None:
    """Count the planted errors that BNF and the spell checker each catch."""
    from bnf.study.analysis.planted import Check, count_detections
    from bnf.study.design import load_design
    from bnf.title.check import load_checker
    from bnf.title.spelling import find_misspellings

    prompts, checker = load_design(design).prompts, load_checker(weights)
    checks: dict[str, Check] = {
        "bnf": lambda title: checker.check_sentence(title).flagged,
        "spellcheck": find_misspellings,
    }
    for condition, check in checks.items():
        counts = count_detections(prompts, check)
        print_result(
            {"condition": condition, **counts}, _DETECTION_SUMMARY.format(condition=condition, **counts), as_json
        )


@app.command("delete")
def delete_participant(participant: str, design: StudyFile = "default") -> None:
    """Erase one participant's data, also from the history of the log repository."""
    from bnf.study.design import load_design
    from bnf.study.participants import erase_participant
    from bnf.study.store import open_owner_store

    with open_owner_store() as store:
        erase_participant(store, load_design(design).name, participant, "deleted")
        if not store.sync():
            raise BnfError("The repository could not be reached, and may still hold the data. Run this again.")
    print(f"Erased the data of {participant}.")
