"""`bnf audit`."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

from bnf.cli.common import (
    AnswerPattern,
    Json,
    Model,
    OutputDirectory,
    Overwrite,
    Prompt,
    Rules,
    ServedModel,
    Weights,
    print_result,
    raise_if_problems,
)
from bnf.errors import InputError
from bnf.explain.results import MIN_COVERAGE, Audit

if TYPE_CHECKING:
    from bnf.explain.audit import Progress

_gate_option = partial(Option, rich_help_panel="CI gate")
_task_option = partial(Option, rich_help_panel="Other tasks")


def _run_with_progress_bar(steps: Iterable["Progress"]) -> Audit:
    from tqdm import tqdm

    with tqdm(unit="input", delay=1, mininterval=1) as bar:
        for progress in steps:
            bar.total = progress.total
            bar.update(progress.finished - bar.n)
    return progress.audit


def _get_gate_failure(result: Audit, fail_above: float | None, fail_on_new: bool, count_echoes: bool) -> str | None:
    from bnf.explain.changes import Replay

    if fail_above is not None and (failure := result.gate_failure(fail_above, count_echoes=count_echoes)):
        return failure
    return result.describe_regression(count_echoes=count_echoes) if fail_on_new and isinstance(result, Replay) else None


def _exit_on_failure(result: Audit, gate_failure: str | None) -> None:
    """Report the unusable answers and rows, and exit with status 1 if there is a `gate_failure`."""
    if result.unparseable:
        print(f"{len(result.unparseable):,} answers could not be used; the report shows some.", file=sys.stderr)
    if len(result.unparseable) == result.replies:
        raise InputError("The file's explanations are all empty, so nothing was audited.")
    raise_if_problems(result.problems)
    if gate_failure:
        print(gate_failure, file=sys.stderr)
        raise typer.Exit(1)


def _check_source(file: str | None, replay: Path | None, out: Path, limit: int | None, fail_on_new: bool) -> None:
    if bool(file) == bool(replay):
        raise InputError("Give either a file or --replay.")
    if fail_on_new and not replay:
        raise InputError("--fail-on-new needs --replay, to know what is new.")
    if replay and limit is not None:
        raise InputError("A replay asks all that the earlier audit asked, so it takes no --limit.")
    if replay and replay.resolve() == out.resolve():
        raise InputError("A replay needs an --out directory of its own.")


def audit(
    out: OutputDirectory,
    file: Annotated[str | None, Argument(help="A path or URL of a table of premises and hypotheses.")] = None,
    method: Annotated[Literal["paper", "full"], Option(help="The paper's search, or ours.")] = "full",
    model: Model = None,
    limit: Annotated[int | None, Option(help="Use only the first rows.")] = None,
    budget: Annotated[int, Option(help="Queries to the audited model for each input, in any role.")] = 64,
    scan: Annotated[
        bool | None, Option("--scan/--search", help="Compare the file's own explanations; ask no model.")
    ] = None,
    replay: Annotated[Path | None, Option(help="Ask what the audit in this directory asked, and compare.")] = None,
    fail_above: Annotated[
        float | None,
        _gate_option(min=0, max=1, help="Exit with 1 above this fraction of inputs with a pair, or if unsure."),
    ] = None,
    fail_on_new: Annotated[
        bool, _gate_option("--fail-on-new", help="Exit with 1 if a replay finds a new pair.")
    ] = False,
    count_echoes: Annotated[bool, _gate_option("--count-echoes", help="Let echoes fail the gate too.")] = False,
    min_coverage: Annotated[
        float, _gate_option(min=0, max=1, help="With a smaller fraction compared, the audit could not tell.")
    ] = MIN_COVERAGE,
    context: Annotated[str | None, _task_option(help="The column that stays fixed, if not “premise”.")] = None,
    variable: Annotated[str | None, _task_option(help="The column that is varied, if not “hypothesis”.")] = None,
    task: Annotated[
        Literal["nli", "other"] | None, _task_option(help="By default, as the varied column suggests.")
    ] = None,
    reverser: Annotated[
        str | None, _task_option(help="A chat model that writes new inputs: a Hub id, directory or URL.")
    ] = None,
    reverser_served_model: Annotated[str | None, _task_option(help="Its name at the endpoint.")] = None,
    judge: Annotated[
        str | None, Option(help="A chat model that compares answers (Hub id, directory or URL), or “templates”.")
    ] = None,
    rules: Rules = "esnli",
    prompt: Prompt = None,
    system_prompt: Annotated[str | None, Option(help="The system message. It may hold {premise}.")] = None,
    answer_pattern: AnswerPattern = None,
    served_model: ServedModel = None,
    max_tokens: Annotated[int | None, Option(min=1, help="The longest reply.")] = None,
    timeout: Annotated[float, Option(min=0.01, help="Seconds to wait for the endpoint.")] = 60,
    concurrency: Annotated[int, Option(min=1, help="Requests to the endpoint at a time.")] = 8,
    overwrite: Overwrite = False,
    reuse_queries: Annotated[
        bool, Option("--reuse-queries", help="With --overwrite, keep using the answers of an unchanged model.")
    ] = False,
    as_json: Json = False,
    weights: Weights = None,
) -> None:
    """Search a model for explanations that contradict each other. An interrupted audit resumes."""
    _check_source(file, replay, out, limit, fail_on_new)
    from bnf.explain.audit import Auditor
    from bnf.explain.cache import UnusableAnswersError
    from bnf.explain.data import infer_task, read_inputs
    from bnf.explain.models.options import ModelOptions
    from bnf.explain.output import REPORT, AuditDirectory
    from bnf.explain.replay import Replayer
    from bnf.viz.audit.report import build_result_files
    from bnf.viz.audit.wording import format_headline

    options = ModelOptions(
        prompt,
        answer_pattern,
        served_model,
        timeout,
        concurrency=concurrency,
        max_tokens=max_tokens,
        reverser_served_model=reverser_served_model,
        system_prompt=system_prompt,
    )
    auditor = Auditor(model, options, rules, budget, weights, task or "nli", reverser, min_coverage, judge)
    if replay:
        steps = Replayer(replay, auditor).stream
    else:
        table = read_inputs(str(file), context, variable or ("hypothesis" if scan is False else None), limit=limit)
        auditor = replace(auditor, task=task or infer_task(table, variable))
        steps = partial(auditor.stream, table, method, limit=limit, scan=scan)
    with AuditDirectory.acquire(out, overwrite=overwrite, reuse_queries=reuse_queries) as directory:
        try:
            result = _run_with_progress_bar(steps(cache=directory.cache_path))
        except UnusableAnswersError:
            # The next try will have another prompt, which the cache would refuse.
            directory.archive_cache(directory.cache_path)
            raise
        directory.write_results(build_result_files(result))
    print_result(result.summary, f"{format_headline(result)} See {out / REPORT}", as_json)
    _exit_on_failure(result, _get_gate_failure(result, fail_above, fail_on_new, count_echoes))
