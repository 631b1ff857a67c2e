"""`bnf space`, against a stand-in for the Hub that treats us as a free account."""

import json
import os
import shutil
import subprocess
import sys
import zipfile

import pytest
from huggingface_hub import SpaceCard
from safetensors import safe_open

from bnf.hosting.contents import APP_SOURCE, SPACE_README, read_public_study
from bnf.study.design import DEFAULT
from tests.docs import ROOT
from tests.hub import REPOSITORY, TOKEN, Space, stand_in_hub
from tests.requirements import parse_requirements

pytestmark = pytest.mark.slow  # Each upload reads the shipped weights.

NAME = "someone/writing"
SPACE_TOKEN = f"{TOKEN}_for_the_space"
RELEASED = ROOT / "tests/released/0.2.0"
SETTINGS = SpaceCard(SPACE_README.read_text(encoding="utf-8")).data


@pytest.fixture
def hub(monkeypatch):
    monkeypatch.setenv("BNF_SPACE_TOKEN", SPACE_TOKEN)
    with stand_in_hub() as server, server.as_default:
        yield server


def parse_requirement_set(text):
    return set(parse_requirements(text))


def assert_complete(space):
    assert space.files["LICENSE"] == (ROOT / "LICENSE").read_bytes()
    assert parse_requirement_set(space.files["requirements.txt"].decode()) == parse_requirement_set(
        (ROOT / "requirements.txt").read_text()
    )
    assert SpaceCard(space.files["README.md"].decode()).data["preload_from_hub"] == SETTINGS["preload_from_hub"]
    assert {name.split("/")[0] for name in space.files} - {"study.toml", "docs"} == {
        *("LICENSE", "README.md", "app.py", "requirements.txt", "bnf")
    }
    assert not [name for name in space.files if name.endswith(".pyc")]
    for path in (ROOT / "bnf").rglob("*.*"):
        if path.suffix != ".pyc" and not path.name.startswith("."):
            assert space.files[path.relative_to(ROOT).as_posix()] == path.read_bytes(), path


def test_one_command_makes_a_free_space_for_a_study(hub, bnf, tmp_path, monkeypatch):
    monkeypatch.setenv("BNF_COMPLETION_CODE", "C0DE1234")
    study = shutil.copy(DEFAULT, tmp_path / "my study.toml")
    outcome = bnf("space", NAME, "--study", study, "--json")
    assert outcome.records == [{"url": "https://someone-writing.hf.space", "logs": f"{NAME}-logs"}], outcome.err
    assert_complete(hub.space)
    assert (hub.space.hardware, hub.space.files["study.toml"]) == ("zero-a10g", DEFAULT.read_bytes())
    assert hub.space.variables == {"BNF_LOG_REPO": f"{NAME}-logs", "BNF_STUDY": "study.toml"}
    assert hub.space.secrets == {"HF_TOKEN": SPACE_TOKEN, "BNF_COMPLETION_CODE": "C0DE1234"}
    assert all(50 <= size <= 100 for size in hub.space.commit_sizes)
    assert b"Back-N-Forth" not in hub.space.files["README.md"]

    # An update needs no token, keeps the study, and removes the modules of an earlier version.
    monkeypatch.delenv("BNF_SPACE_TOKEN")
    before = repr((hub.space.variables, hub.space.secrets)), dict(hub.space.files)
    hub.space.files["bnf/study/store.py"] = b""
    assert bnf("space", NAME).status == 0
    assert (repr((hub.space.variables, hub.space.secrets)), hub.space.files) == before
    assert hub.space.commit_sizes[-1] == 1

    assert bnf("space", NAME, "--study", "none").status == 0
    assert "BNF_STUDY" not in hub.space.variables
    assert "docs/title.md" not in before[1]
    assert hub.space.files["docs/title.md"] == (ROOT / "docs/title.md").read_bytes()


def test_an_upload_that_hits_the_rate_limit_is_resumed_and_adds_app_py_last(hub, bnf):
    hub.space = Space(NAME, "zero-a10g", max_commit_count=2)
    outcome = bnf("space", NAME)
    assert (outcome.status, "again in five minutes" in outcome.err) == (2, True)
    assert {path.split("/")[0] for path in hub.space.files} == {"bnf"}
    hub.space.max_commit_count = None
    assert bnf("space", NAME).status == 0
    assert_complete(hub.space)
    assert sum(hub.space.commit_sizes) == len(hub.space.files)


def test_an_installed_wheel_uploads_a_space_that_starts(hub, tmp_path):
    source, site, clone = tmp_path / "source", tmp_path / "site", tmp_path / "clone"
    shutil.copytree(ROOT / "bnf", source / "bnf", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", "requirements.txt"):
        shutil.copy(ROOT / name, source)

    def run_python(*arguments, cwd, path=""):
        environment = os.environ | hub.environment | {"PYTHONPATH": str(path)}
        process = subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment, capture_output=True, text=True)
        assert process.returncode == 0, process.stderr
        return process.stdout

    run_python("-c", "from setuptools import build_meta; build_meta.build_wheel('dist')", cwd=source)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    (site / "bnf/from_the_wheel.txt").touch()
    run_python("-m", "bnf", "space", NAME, cwd=tmp_path, path=site)
    assert_complete(hub.space)
    assert "bnf/from_the_wheel.txt" in hub.space.files

    for name, content in hub.space.files.items():
        (clone / name).parent.mkdir(parents=True, exist_ok=True)
        (clone / name).write_bytes(content)
    assert "Start the app" in run_python("app.py", "--help", cwd=clone)


def test_the_front_matter_fits_zero_gpu_and_the_shipped_weights():
    assert (SETTINGS.python_version, SETTINGS.app_file) == ("3.12", "app.py")
    assert f"gradio=={SETTINGS.sdk_version}" in (ROOT / "requirements.txt").read_text().split()
    assert (ROOT / "app.py").read_text().endswith(APP_SOURCE)
    preloaded = dict(line.split() for line in SETTINGS["preload_from_hub"])
    assert list(preloaded) == SETTINGS.models
    for path in (ROOT / "bnf/weights").glob("*.safetensors"):
        with safe_open(path, "np") as weights:
            base = json.loads(weights.metadata()["settings"])["base"]
        assert base in ("none", *preloaded), path.name


def generate_report(bnf, directory):
    outcome = bnf("study", "report", "--study", RELEASED / "study.toml", "--out", directory)
    assert outcome.status == 0, outcome.err
    return (directory / "trials.csv").read_text()


def test_a_space_with_a_mounted_bucket_moves_its_logs_to_a_dataset(hub, bnf, tmp_path, monkeypatch):
    hub.space = Space(NAME, "cpu-basic", variables={"BNF_DATA_DIR": "/data", "BNF_STUDY": "default"})
    assert "--old-logs" in bnf("space", NAME).err
    assert "--old-logs" in bnf("space", NAME, "--logs", REPOSITORY).err
    assert hub.space.files == {}
    for _ in range(2):
        assert bnf("space", NAME, "--old-logs", RELEASED / "data").status == 0
    assert hub.space.variables == {"BNF_STUDY": "default", "BNF_LOG_REPO": f"{NAME}-logs"}
    assert (hub.space.hardware, len(hub.history)) == ("cpu-basic", 2)
    from_dataset = generate_report(bnf, tmp_path / "dataset")
    with monkeypatch.context() as patch:
        patch.delenv("BNF_LOG_REPO")
        patch.setenv("BNF_DATA_DIR", str(shutil.copytree(RELEASED / "data", tmp_path / "bucket")))
        assert generate_report(bnf, tmp_path / "directory") == from_dataset
    assert len(from_dataset.splitlines()) > 1


def test_a_space_with_a_dataset_keeps_it_as_it_is(hub, bnf, tmp_path):
    logs = RELEASED / "data"
    hub.edit({path.relative_to(logs).as_posix(): path.read_bytes() for path in logs.rglob("*.csv")})
    hub.space = Space(NAME, "cpu-basic", secrets={"BNF_LOG_REPO": REPOSITORY})
    assert "--logs" in bnf("space", NAME).err
    assert bnf("space", NAME, "--logs", REPOSITORY).status == 0
    assert (hub.space.variables, list(hub.space.secrets)) == ({"BNF_LOG_REPO": REPOSITORY}, ["HF_TOKEN"])
    assert len(generate_report(bnf, tmp_path / "report").splitlines()) > 1
    assert len(hub.history) == 2


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        (["writing"], {}, "with its owner"),
        ([NAME, "--study", "missing.toml"], {}, "Cannot use the study"),
        ([NAME, "--study", "coded.toml"], {}, "holds a completion code"),
        ([NAME, "--study", "linked.toml"], {}, "holds a completion code"),
        ([NAME, "--study", "told.toml"], {"BNF_COMPLETION_CODE": "C0DE\n"}, "holds a completion code"),
        ([NAME, "--hardware", "cpu-upgrade"], {}, "verified email address and be over 30 days old"),
        ([NAME, "--hardware", "fast"], {}, "must be one of"),
        ([NAME, "--old-logs", "."], {}, "holds no logs"),
        ([NAME], {"BNF_SPACE_TOKEN": ""}, "give it in BNF_SPACE_TOKEN"),
        ([NAME], {"BNF_SPACE_TOKEN": "hf_other"}, "may not write"),
        ([NAME], {"HF_TOKEN": "hf_other"}, "could not be set up"),
    ],
)
def test_invalid_options_give_an_error_and_create_no_space(
    hub, bnf, tmp_path, monkeypatch, arguments, variables, message
):
    monkeypatch.chdir(tmp_path)
    study = (RELEASED / "study.toml").read_text()
    (tmp_path / "coded.toml").write_text(study.replace('completion_code = ""', 'completion_code = "C0DE"'))
    (tmp_path / "linked.toml").write_text(
        study.replace('redirect_url = ""', 'redirect_url = "https://a.test/?cc=C0DE"')
    )
    (tmp_path / "told.toml").write_text(f"# The code is C0DE.\n{study}")
    with monkeypatch.context() as patch:
        for key, value in variables.items():
            patch.setenv(key, value)
        outcome = bnf("space", *arguments)
    assert (outcome.status, hub.space) == (2, None)
    assert message in outcome.err


def test_another_dataset_needs_another_token(hub, bnf, monkeypatch):
    monkeypatch.delenv("BNF_SPACE_TOKEN")
    hub.space = Space(NAME, "cpu-basic", variables={"BNF_LOG_REPO": "someone/pilot"}, secrets={"HF_TOKEN": "hf_pilot"})
    assert "give it in BNF_SPACE_TOKEN" in bnf("space", NAME, "--logs", REPOSITORY).err
    assert hub.space.variables == {"BNF_LOG_REPO": "someone/pilot"}


def test_a_link_that_is_filled_in_with_the_code_may_be_public(tmp_path):
    study = DEFAULT.read_text().replace('redirect_url = ""', 'redirect_url = "https://a.test/?cc={code}"')
    (tmp_path / "study.toml").write_text(study)
    assert b"?cc={code}" in read_public_study(str(tmp_path / "study.toml"))


def test_a_public_dataset_is_refused(hub, bnf):
    hub.private = False
    assert ("is public" in bnf("space", NAME).err, hub.space) == (True, None)
