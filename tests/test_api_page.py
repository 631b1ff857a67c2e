"""docs/api.md agrees with the code: its names, its signatures and the fields of its results."""

import dataclasses
import inspect
import re

import pytest

import bnf
from bnf.explain.results import Audit, Pair
from bnf.injection import Ascent, Injected
from bnf.story.results import Story
from bnf.text.corruptions import Corruption
from bnf.title.results import TitleCheck, Word
from bnf.vision.results import Denoised, ImageCheck
from tests.docs import ROOT

PAGE = (ROOT / "docs/api.md").read_text()
SECTIONS = dict(re.findall(r"^## `bnf\.(\w+)`\n(.*?)(?=^## |\Z)", PAGE, re.MULTILINE | re.DOTALL))
CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
SIGNATURE_BLOCKS = "\n".join(re.findall(r"```text\n(.*?)```", PAGE, re.DOTALL))
SIGNATURES = dict(re.findall(r"^([\w.]+)(\((?:[^()]|\([^()]*\))*\))", SIGNATURE_BLOCKS, re.MULTILINE))
RESULT_TABLES = dict(re.findall(r"^\| `([A-Z]\w+)` \| Meaning \|\n((?:\|.*\n)+)", PAGE, re.MULTILINE))
RESULT_TYPES = (Ascent, Audit, Corruption, Denoised, bnf.Diagnosis, ImageCheck, Pair, Story, TitleCheck, Word)
NEVER_CALLED_BY_USERS = {"BnfError", "Diagnosis"}


def strip_annotations(function):
    """The signature as the page writes it."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty))
    return inspect.Signature(parameters)


def test_each_public_name_has_a_section_with_an_example():
    assert sorted(SECTIONS) == sorted(bnf.__all__)
    assert [name for name, section in SECTIONS.items() if "```python" not in section] == []


def test_each_public_name_can_be_imported():
    assert [getattr(bnf, name).__name__ for name in bnf.__all__] == bnf.__all__


def test_each_public_function_has_its_signature():
    expected = {f"bnf.{name}" for name in set(bnf.__all__) - NEVER_CALLED_BY_USERS}
    assert expected - SIGNATURES.keys() == set()


@pytest.mark.parametrize("path", SIGNATURES)
def test_a_signature_is_the_real_one_and_its_arguments_are_explained(path):
    owner, name = path.split(".")
    actual = strip_annotations(getattr({"bnf": bnf, "Injected": Injected}[owner], name))
    written = " ".join(SIGNATURES[path].split())
    assert written == str(actual).replace("'", '"')

    section = SECTIONS[name if owner == "bnf" else "inject"]
    explained = set(re.findall(r"`(\w+)", CODE_BLOCK.sub("", section)))
    explained.add("weights")  # The page's opening explains it for all.
    assert actual.parameters.keys() - explained == set()


@pytest.mark.parametrize("result_type", RESULT_TYPES, ids=lambda result_type: result_type.__name__)
def test_a_result_has_the_fields_that_its_table_lists(result_type):
    first_cells = re.findall(r"^\| (.*?) \|", RESULT_TABLES[result_type.__name__], re.MULTILINE)
    listed = set(re.findall(r"`(\w+)", " ".join(first_cells)))
    actual = {field.name for field in dataclasses.fields(result_type)} | set(dir(result_type))
    assert listed
    assert listed - actual == set()


def test_each_table_of_a_result_is_checked():
    assert sorted(RESULT_TABLES) == sorted(result_type.__name__ for result_type in RESULT_TYPES)
