"""`bnf space`."""

import sys
from getpass import getpass
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from bnf.cli.common import Json, print_result
from bnf.errors import InputError


def _ask_for_token(logs: str) -> str:
    instruction = (
        f"The Space needs a token that may write to the dataset {logs}. Make one under Access Tokens on the Hub"
    )
    token = getpass(f"{instruction}, and paste it here: ").strip() if sys.stdin.isatty() else ""
    if not token:
        raise InputError(f"{instruction}, and give it in BNF_SPACE_TOKEN.")
    return token


def space(
    name: Annotated[str, Argument(help="Such as your-name/writing. Participants see it in their link.")],
    study: Annotated[str | None, Option(help="A study's TOML file, `default`, or `none` for the four tabs.")] = None,
    logs: Annotated[str | None, Option(help="The private dataset for the logs. By default, NAME-logs.")] = None,
    old_logs: Annotated[
        Path | None, Option(exists=True, file_okay=False, help="A directory of logs to add to the dataset.")
    ] = None,
    hardware: Annotated[str | None, Option(help="Paid hardware, such as cpu-upgrade. By default, ZeroGPU.")] = None,
    as_json: Json = False,
) -> None:
    """Create or update a Hugging Face Space. An option that is left out stays as the Space has it.

    A free account is enough if its email address is verified and it is over 30 days old.
    """
    from bnf.hosting.space import SpaceOptions, deploy_space

    deployment = deploy_space(SpaceOptions(name, study, logs, old_logs, hardware), _ask_for_token)
    text = (
        f"Once it is built, the app is at {deployment.url}\nTo read its logs here, set BNF_LOG_REPO={deployment.logs}"
    )
    print_result({"url": deployment.url, "logs": deployment.logs}, text, as_json)
