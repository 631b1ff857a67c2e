"""The `bnf` command. Each command imports what it needs, so that `bnf --help` is quick.

Exit status: 0 on success, 1 when a command raises `typer.Exit(1)` because a gate failed, 2 for any error.
"""

import gc
import os
import sys
import traceback

import typer

from bnf.cli import audit, check, corrupt, image, serve, space, story, study, title, train
from bnf.errors import BnfError

ERROR_STATUS = 2
GC_THRESHOLD = 50_000
"""Imports allocate a million long-lived objects. At the default threshold, collecting them takes a fifth of a run."""

app = typer.Typer(
    help="Show when a model has misunderstood its input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (
    title.title,
    check.check,
    corrupt.corrupt,
    story.story,
    audit.audit,
    image.image,
    serve.serve,
    space.space,
):
    app.command()(command)
app.add_typer(train.app, name="train")
app.add_typer(study.app, name="study")


def main() -> None:
    """Run the command line. A `BnfError` or `OSError` is printed without a traceback."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")  # These are read once, at import.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    gc.set_threshold(GC_THRESHOLD)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app(prog_name="bnf")
    except (BnfError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(ERROR_STATUS)
    except SystemExit as request:
        if not request.code or isinstance(request.__context__, typer.Exit) or request.code in range(2, 256):
            raise
        # Typer exits with 1 on a broken pipe or an `EOFError`, as does a library that calls `sys.exit(message)`.
        if isinstance(request.code, str):
            print(f"Error: {request.code}", file=sys.stderr)
        sys.exit(ERROR_STATUS)
    except KeyboardInterrupt:
        raise
    except BaseException:  # A panic in a Rust extension, such as tokenizers, is not an `Exception`.
        traceback.print_exc()
        sys.exit(ERROR_STATUS)
