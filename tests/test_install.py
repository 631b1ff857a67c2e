"""What installing and importing the package does to the machine and program around it."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import distribution

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests import browser
from tests.docs import ROOT
from tests.requirements import parse_requirements

REQUIRED = parse_requirements((ROOT / "requirements.txt").read_text())
WITHOUT_3_15_BUILD = {"onnxruntime", "pi-heif", "scikit-image", "spaces"}
IMPORT_EVERYTHING = """
import csv, importlib, logging, os, pkgutil, sys
os.environ["TRANSFORMERS_VERBOSITY"] = "warning"
import transformers

def settings():
    loggers = [logging.getLogger(name) for name in (None, "transformers")]
    return csv.field_size_limit(), csv.list_dialects(), [(one.level, list(one.handlers)) for one in loggers]

# As if they were not installed: the first two are under the GPL or AGPL, and the others are absent on Python 3.15.
sys.modules.update(dict.fromkeys(["yake", "pillow_heif", "pi_heif", "skimage", "spaces"]))
before = settings()
import bnf
for module in pkgutil.walk_packages(bnf.__path__, "bnf."):
    if module.name != "bnf.__main__":
        importlib.import_module(module.name)
from bnf.files.titles import read_titles
read_titles("assets/titles.txt")
assert settings() == before, (before, settings())

from pathlib import Path
import pytest
from bnf.errors import InputError
from bnf.files.images import list_image_files, read_image
from bnf.vision.photos import PHOTOS, example_photo
assert [example_photo(name).mode for name in PHOTOS] == ["RGB"] * len(PHOTOS)
[heic_path] = [path for path in list_image_files([Path("tests/files")]) if path.suffix == ".heic"]
with pytest.raises(InputError, match="coffee.heic is a HEIC photo.*JPEG or PNG"):
    read_image(heic_path)
"""


def everything_required():
    """The installed distributions that requirements.txt brings, directly or not."""
    found, waiting = {}, [one for one in REQUIRED if not one.marker or one.marker.evaluate()]
    while waiting:
        requirement = waiting.pop()
        key = canonicalize_name(requirement.name), frozenset(requirement.extras)
        if key in found:
            continue
        found[key] = distribution(requirement.name)
        for other in map(Requirement, found[key].requires or []):
            if not other.marker or any(other.marker.evaluate({"extra": extra}) for extra in ["", *requirement.extras]):
                waiting.append(other)
    return {name: package for (name, _), package in found.items()}


def test_nothing_required_is_under_the_gpl():
    packages = everything_required()
    assert not {"yake", "pillow-heif"} & packages.keys()  # Their metadata does not tell the whole story.
    for name, package in packages.items():
        stated = [package.metadata.get("License-Expression", ""), *package.metadata.get_all("Classifier", [])]
        assert not re.search(r"\bA?GPL", " ".join(stated)), name


def test_the_licences_page_names_every_requirement():
    named = set(re.findall(r"[\w-]+", (ROOT / "docs/licences.md").read_text().lower()))
    assert [requirement.name for requirement in REQUIRED if requirement.name.lower() not in named] == []


def test_importing_needs_no_optional_package_and_changes_no_setting_of_the_host():
    ended = subprocess.run([sys.executable, "-c", IMPORT_EVERYTHING], cwd=ROOT, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr


def select_requirements(python_version):
    """The version specifier of each requirement and development requirement on `python_version`, by name."""
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    environment = {"python_version": python_version, "python_full_version": f"{python_version}.0"}
    return {
        canonicalize_name(requirement.name): requirement.specifier
        for requirement in [*REQUIRED, *map(Requirement, extras["dev"] + extras["yake"])]
        if requirement.name != "back-n-forth" and (not requirement.marker or requirement.marker.evaluate(environment))
    }


@pytest.mark.parametrize(
    ("python_version", "expected"), [("3.12", ["2.13.0"]), ("3.14", ["2.16.0", "2.99"]), ("3.15", ["2.16.0", "2.99"])]
)
def test_only_the_python_of_the_space_gets_an_older_torch(python_version, expected):
    assert list(select_requirements(python_version)["torch"].filter(["2.13.0", "2.16.0", "2.99"])) == expected


def test_python_3_15_omits_only_the_packages_that_have_no_build_for_it():
    assert select_requirements("3.14").keys() - select_requirements("3.15").keys() == WITHOUT_3_15_BUILD


def test_every_requirement_is_pinned_within_its_bounds():
    """If this fails after a change of requirements, run `make constraints`."""
    constraints = (ROOT / "constraints.txt").read_text()
    assert "://" not in constraints
    pinned_versions = {pin.name: str(pin.specifier).removeprefix("==") for pin in parse_requirements(constraints)}
    for name, specifier in select_requirements((ROOT / ".python-version").read_text().strip()).items():
        assert pinned_versions[name] in specifier, name


@pytest.mark.skipif(sys.platform != "linux", reason="PyPI's torch is the CUDA build only on Linux")
@pytest.mark.parametrize(
    ("has_gpu", "is_index_reachable", "expected_targets"),
    [(False, True, ["torch", "."]), (False, False, ["torch", "."]), (True, True, ["."])],
)
def test_make_tries_the_cpu_build_only_without_a_gpu(tmp_path, has_gpu, is_index_reachable, expected_targets):
    """Runs the Makefile with stubs for uv and nvidia-smi."""
    for name in ("Makefile", ".python-version", "pyproject.toml", "requirements.txt", "constraints.txt"):
        shutil.copy(ROOT / name, tmp_path)
    index_status = int(not is_index_reachable)
    stubs = {
        "nvidia-smi": f"exit {int(not has_gpu)}",
        "uv": f'mkdir -p .venv; echo "$@" >> log; case "$*" in *--default-index*) exit {index_status};; esac',
    }
    for name, script in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    environment = {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    subprocess.run(["make", ".venv/installed"], cwd=tmp_path, env=environment, check=True)
    installs = [line for line in (tmp_path / "log").read_text().splitlines() if line.startswith("pip install")]
    assert [line.split()[-1] for line in installs] == expected_targets
    assert all("--only-binary :all:" in line and "-c constraints.txt" in line for line in installs)


@pytest.mark.parametrize(
    ("root", "works", "tried"),
    [
        (True, "already", []),
        (True, "apt-get", ["apt-get", "apt-get"]),
        (True, sys.executable, ["apt-get", "apt-get", sys.executable]),
        (False, sys.executable, [sys.executable]),
        (False, "sudo", [sys.executable, "sudo", "sudo"]),
        (True, "nothing", ["apt-get", "apt-get", sys.executable]),
    ],
)
def test_ways_to_get_a_browser_are_tried_until_one_starts(monkeypatch, root, works, tried):
    ran = []
    monkeypatch.setattr(browser.shutil, "which", lambda name: name)
    monkeypatch.setattr(browser.subprocess, "run", lambda command, **_: ran.append(command[0]))
    monkeypatch.setattr(browser, "can_launch", lambda: works in ["already", *ran])
    assert (browser.install_browser(browser.list_install_plans(root=root)), ran) == (works != "nothing", tried)
