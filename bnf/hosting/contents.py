"""The files of a Space: gathering them from a checkout or an installed wheel, and uploading those that changed."""

import hashlib
import math
import os
from importlib.metadata import distribution
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from huggingface_hub import CommitOperation, CommitOperationAdd, CommitOperationDelete, HfApi, RepoFile, SpaceCard
from huggingface_hub.utils.sha import git_hash

from bnf.errors import InputError
from bnf.files.manual import find_manual_pages
from bnf.study.design import Design, load_design

PACKAGE_DIRECTORY = Path(__file__).parents[1]
MAX_FILES_PER_COMMIT = 100
"""The Hub advises 50 to 100. Larger uploads are split evenly, so that each commit has at least half as many."""
PACKAGE_PREFIX = "bnf/"
SPACE_README = Path(__file__).with_name("space_readme.md")
STUDY_FILE = "study.toml"
CODE_SECRETS = ("BNF_COMPLETION_CODE", "BNF_RATER_COMPLETION_CODE")
PROLIFIC_CODE_PARAMETER = "cc"
"""The link that Prolific gives a researcher ends in `?cc=` and the completion code."""
APP_SOURCE = """import sys

from bnf.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "serve")
    main()
"""


def _read_project_files() -> dict[str, str]:
    """requirements.txt and LICENSE, from beside the package in a checkout, or else from the wheel's metadata."""
    root = PACKAGE_DIRECTORY.parent
    if (root / "pyproject.toml").exists() and (root / "app.py").exists():
        return {name: (root / name).read_text(encoding="utf-8") for name in ("requirements.txt", "LICENSE")}
    wheel = distribution("back-n-forth")
    licence = wheel.read_text("licenses/LICENSE")
    if licence is None:
        raise InputError("This installation of back-n-forth has lost its LICENSE file. Install it again.")
    requirements = "".join(f"{line}\n" for line in wheel.requires or [] if "extra ==" not in line)
    return {"requirements.txt": requirements, "LICENSE": licence}


def _render_readme(for_study: bool) -> str:
    """The Space's README, whose front matter configures it. A study's omits what would unblind a participant."""
    settings = SpaceCard(SPACE_README.read_text(encoding="utf-8")).data
    if for_study:
        settings["title"] = "Writing study"
        settings["models"] = None
    return f"---\n{settings.to_yaml()}\n---\n\n# {settings['title']}\n"


def collect_space_files(*, for_study: bool) -> dict[str, bytes]:
    """Map each path in the Space to its content. No log or report is among them, and a study has no manual."""
    texts = _read_project_files() | {"README.md": _render_readme(for_study), "app.py": APP_SOURCE}
    files = {name: text.encode() for name, text in texts.items()}
    for path in sorted(PACKAGE_DIRECTORY.rglob("*")):
        name = path.relative_to(PACKAGE_DIRECTORY.parent)
        is_hidden_or_cache = any(part.startswith((".", "__pycache__")) for part in name.parts)
        if path.is_file() and not is_hidden_or_cache:
            files[name.as_posix()] = path.read_bytes()
    if not for_study:
        files |= {f"docs/{name}": path.read_bytes() for name, path in find_manual_pages().items()}
    return files


def _contains_completion_code(design: Design, content: bytes) -> bool:
    """Return whether `content` discloses a code: in `completion_code`, in `redirect_url`, or verbatim anywhere."""
    in_prolific_link = parse_qs(urlsplit(design.redirect_url).query).get(PROLIFIC_CODE_PARAMETER, [])
    if design.completion_code or any("{code}" not in value for value in in_prolific_link):
        return True
    secret_codes = [os.environ.get(name, "").strip() for name in CODE_SECRETS]
    return any(code.encode() in content for code in secret_codes if code)


def read_public_study(path: str) -> bytes:
    """Return the study file at `path`. Raise `InputError` if it is invalid or discloses a completion code."""
    design = load_design(path)
    content = Path(path).read_bytes()
    if _contains_completion_code(design, content):
        raise InputError(
            f"Anybody can read a Space's files, and {path} holds a completion code. Remove it, and give it in the "
            "variable BNF_COMPLETION_CODE, which is stored as a secret. In redirect_url, {code} stands for it."
        )
    return content


def _has_content(remote_file: RepoFile, content: bytes) -> bool:
    if remote_file.lfs:
        return remote_file.lfs.sha256 == hashlib.sha256(content).hexdigest()
    return remote_file.blob_id == git_hash(content)


def _list_changes(api: HfApi, space: str, files: dict[str, bytes]) -> list[CommitOperation]:
    """The package's changed files, then its obsolete ones, then app.py and the other top-level files.

    In that order, a new Space has nothing to start until its package is complete.
    """
    tree = api.list_repo_tree(space, repo_type="space", recursive=True)
    remote_files = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
    changes: list[CommitOperation] = [
        CommitOperationAdd(path, content)
        for path, content in files.items()
        if path not in remote_files or not _has_content(remote_files[path], content)
    ]
    obsolete_paths = [path for path in remote_files if path.startswith(PACKAGE_PREFIX) and path not in files]
    changes += map(CommitOperationDelete, obsolete_paths)
    return sorted(changes, key=lambda change: not change.path_in_repo.startswith(PACKAGE_PREFIX))


def upload_files(api: HfApi, space: str, files: dict[str, bytes]) -> None:
    """Commit what differs from `files`, a mapping of paths to contents. A second call resumes an interrupted one."""
    changes = _list_changes(api, space, files)
    commit_count = math.ceil(len(changes) / MAX_FILES_PER_COMMIT)
    for index in range(commit_count):
        batch = changes[index * len(changes) // commit_count : (index + 1) * len(changes) // commit_count]
        message = f"Update the app ({index + 1} of {commit_count})"
        api.create_commit(space, batch, commit_message=message, repo_type="space")
