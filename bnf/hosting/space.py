"""Creating or updating a Space, with the private dataset for its logs. The operation is idempotent."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

from huggingface_hub import HfApi, SpaceHardware, get_token
from huggingface_hub.errors import HfHubHTTPError

from bnf.errors import BnfError, InputError
from bnf.hosting.contents import CODE_SECRETS, STUDY_FILE, collect_space_files, read_public_study, upload_files
from bnf.study.store import import_logs
from bnf.study.store.dataset import Dataset, request_timeout

FREE_HARDWARE = SpaceHardware.ZERO_A10G
"""The Hub's name for ZeroGPU, whichever GPU stands behind it."""
SECRETS = ("BNF_RESULTS_PASSWORD", *CODE_SECRETS)
"""Environment variables that are copied to the Space as secrets, if set."""
REQUEST_TIMEOUT_SECONDS = 120
"""A socket timeout, not a total one, since the weights are a large upload."""
FREE_ACCOUNT_REQUIREMENTS = (
    "A free account must have a verified email address and be over 30 days old. It can have two Spaces on ZeroGPU, "
    "and none on other hardware."
)
_ADVICE_BY_STATUS: dict[int | None, str] = {
    HTTPStatus.PAYMENT_REQUIRED: FREE_ACCOUNT_REQUIREMENTS,
    HTTPStatus.FORBIDDEN: f"Your login needs write access to it. {FREE_ACCOUNT_REQUIREMENTS}",
    HTTPStatus.TOO_MANY_REQUESTS: "The Hub's rate limit was reached. Run this command again in five minutes to resume.",
}
_STUDY_VARIABLES = {"none": None, "default": "default"}
"""The Space's BNF_STUDY for each `--study` that names no file."""

TokenPrompt = Callable[[str], str]
"""Takes the name of a dataset, and returns a token that may write to it."""


@dataclass(frozen=True)
class SpaceOptions:
    """The options of `bnf space`. None keeps an existing Space's value."""

    name: str
    """As `owner/name`."""
    study: str | None = None
    """A TOML file, `default`, or `none` for the four tabs."""
    logs: str | None = None
    """The dataset. A new Space gets one named after itself."""
    old_logs: Path | None = None
    """A directory of logs to add to the dataset."""
    hardware: str | None = None


@dataclass(frozen=True)
class Deployment:
    """The address for visitors, and the dataset that holds the logs."""

    url: str
    logs: str


class _SpaceSettings:
    """A Space's variables and secrets. The Hub refuses to start a Space that has one name among both."""

    def __init__(self, api: HfApi, space: str) -> None:
        self._api, self._space = api, space
        self.exists = api.repo_exists(space, repo_type="space")
        self.variables: dict[str, str] = {}
        self.secrets: set[str] = set()
        if self.exists:
            self.variables = {key: variable.value for key, variable in api.get_space_variables(space).items()}
            self.secrets = set(api.get_space_secrets(space))

    def __contains__(self, key: str) -> bool:
        return key in self.variables or key in self.secrets

    def set_variable(self, key: str, value: str | None) -> None:
        """None removes it. Each change restarts the Space, so none is made without need."""
        if key in self.secrets:
            self._api.delete_space_secret(self._space, key)
        if value is None and key in self.variables:
            self._api.delete_space_variable(self._space, key)
        elif value is not None and value != self.variables.get(key):
            self._api.add_space_variable(self._space, key, value)

    def set_secret(self, key: str, value: str) -> None:
        if key in self.variables:
            self._api.delete_space_variable(self._space, key)
        self._api.add_space_secret(self._space, key, value)


def _get_dataset_name(options: SpaceOptions, settings: _SpaceSettings) -> str:
    """Return the log dataset. Raise `InputError` if a default would disconnect the Space from its existing logs."""
    logs_are_in_a_bucket = "BNF_DATA_DIR" in settings and "BNF_LOG_REPO" not in settings
    if logs_are_in_a_bucket and not options.old_logs:
        raise InputError(
            "This Space keeps its logs in a bucket. Pause it, copy its BNF_DATA_DIR to a directory with "
            "`hf buckets sync`, and name that directory with --old-logs. If it has no logs yet, remove that variable."
        )
    if logs := options.logs or settings.variables.get("BNF_LOG_REPO"):
        return logs
    if "BNF_LOG_REPO" in settings:
        raise InputError("This Space's BNF_LOG_REPO is a secret, which cannot be read. Name that dataset with --logs.")
    return f"{options.name}-logs"


def _collect_secrets(api: HfApi, settings: _SpaceSettings, logs: str, ask_for_token: TokenPrompt) -> dict[str, str]:
    """Return the `SECRETS` that are set, and a token for the dataset `logs` unless the Space has one."""
    secrets = {key: os.environ[key] for key in SECRETS if os.environ.get(key)}
    # The owner's own token is not passed on: it can do far more, and one from a browser login expires.
    token = os.environ.get("BNF_SPACE_TOKEN")
    # The Space's token was made for one dataset, and cannot be read to find out whether it opens another.
    keeps_its_dataset = settings.variables.get("BNF_LOG_REPO", logs) == logs
    if not token and "HF_TOKEN" in settings.secrets and keeps_its_dataset:
        return secrets
    token = token or ask_for_token(logs)
    try:
        api.auth_check(logs, repo_type="dataset", token=token, write=True)
    except HfHubHTTPError as error:
        raise InputError(f"The Space's token may not write to the dataset {logs}.") from error
    return secrets | {"HF_TOKEN": token}


def _deploy_space(options: SpaceOptions, study_file: bytes | None, ask_for_token: TokenPrompt) -> Deployment:
    api, space = HfApi(), options.name
    settings = _SpaceSettings(api, space)
    logs = _get_dataset_name(options, settings)
    dataset = Dataset(logs)
    dataset.create()
    dataset.get_head()  # It refuses a public one.

    secrets = _collect_secrets(api, settings, logs, ask_for_token)
    if options.old_logs:
        import_logs(options.old_logs, logs)

    if not settings.exists:
        hardware = SpaceHardware(options.hardware or FREE_HARDWARE)
        api.create_repo(space, repo_type="space", space_sdk="gradio", space_hardware=hardware, private=False)
    elif options.hardware:
        api.request_space_hardware(space, SpaceHardware(options.hardware))
    for key, value in secrets.items():
        settings.set_secret(key, value)
    settings.set_variable("BNF_LOG_REPO", logs)
    settings.set_variable("BNF_DATA_DIR", None)  # The working copy belongs on the Space's own disk.

    for_study = options.study != "none" if options.study else "BNF_STUDY" in settings
    files = collect_space_files(for_study=for_study)
    if study_file:
        files[STUDY_FILE] = study_file
    # Until its upload is complete a new Space serves nothing, so it cannot show the tabs to an early participant.
    if options.study:
        settings.set_variable("BNF_STUDY", _STUDY_VARIABLES.get(options.study, STUDY_FILE))
    upload_files(api, space, files)
    return Deployment(str(api.space_info(space).host), logs)


def deploy_space(options: SpaceOptions, ask_for_token: TokenPrompt) -> Deployment:
    """Create or update the Space. `ask_for_token` is called only if the Space has no token for its dataset."""
    for name in (options.name, options.logs):
        if name is not None and name.count("/") != 1:
            raise InputError(f"“{name}” must be given with its owner, as in your-name/writing.")
    if options.hardware and options.hardware not in list(SpaceHardware):
        raise InputError(f"The hardware must be one of {', '.join(kind.value for kind in SpaceHardware)}.")
    study_file = None
    if options.study is not None and options.study not in _STUDY_VARIABLES:
        study_file = read_public_study(options.study)
    if not get_token():
        raise InputError("You are not logged in to the Hugging Face Hub. Run `hf auth login` first.")
    try:
        with request_timeout(REQUEST_TIMEOUT_SECONDS):
            return _deploy_space(options, study_file, ask_for_token)
    except BnfError:
        raise
    except Exception as error:  # The library, its HTTP client and Xet share no type of error.
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        advice = _ADVICE_BY_STATUS.get(status, "Running this command again resumes it.")
        raise BnfError(f"The Space {options.name} could not be set up. {advice}\n{error}") from error
