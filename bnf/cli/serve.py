"""`bnf serve`."""

from typing import Annotated

from typer import Option

from bnf.cli.common import AnswerPattern, Model, Prompt, Rules, ServedModel, Weights, Writer


def serve(
    port: Annotated[int | None, Option(min=1, max=65535, help="By default, the first free one from 7860.")] = None,
    host: Annotated[str | None, Option(help="0.0.0.0 lets other machines in. By default, only this one.")] = None,
    study: Annotated[
        str | None, Option(envvar="BNF_STUDY", help="Serve only this study: a TOML file, or `default`.")
    ] = None,
    esnli: Annotated[str | None, Option(envvar="BNF_ESNLI", help="A path or URL of e-SNLI rows to browse.")] = None,
    model: Model = None,
    rules: Rules = "esnli",
    prompt: Prompt = None,
    answer_pattern: AnswerPattern = None,
    served_model: ServedModel = None,
    writer: Writer = None,
    weights: Weights = None,
) -> None:
    """Start the app."""
    from bnf.ui import server
    from bnf.ui.services import Settings

    options = {"prompt": prompt, "answer_pattern": answer_pattern, "served_model": served_model}
    server.serve(Settings(weights, esnli, model, rules, study, options, writer), host, port)
