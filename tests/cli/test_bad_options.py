"""Options that cannot be used give a message, in every command that takes them."""

import shutil
from pathlib import Path

import pytest

from bnf.runtime.loading.weights import SHIPPED_DIRECTORY
from bnf.vision.photos import example_photo

INJECT_FILE = Path(__file__).parents[1] / "released/0.2.0/guard.safetensors"
TRAINING = [("train", part, "--data", "none", "--out", "none") for part in ("story", "explain", "image")]


@pytest.mark.parametrize("seed", [2**64, -(2**64)])
@pytest.mark.parametrize("command", [("story", "The lake"), ("corrupt", "The window"), *TRAINING])
def test_a_huge_seed(bnf, command, seed):
    outcome = bnf(*command, "--seed", seed)
    assert (outcome.status, "The seed must be a whole number" in outcome.err) == (2, True)


@pytest.mark.parametrize("is_renamed", [False, True], ids=["as it is", "under the names of our files"])
@pytest.mark.parametrize(
    "command", [("title", "The lake"), ("story", "The lake"), ("image", "cat.png"), ("audit", "rows.csv", "--out", "a")]
)
def test_an_inject_file_as_weights(bnf, tmp_path, monkeypatch, command, is_renamed):
    monkeypatch.chdir(tmp_path)
    example_photo("Cat").save("cat.png")
    Path("rows.csv").write_text("premise,hypothesis\nA dog runs.,An animal runs.\n")
    for shipped in SHIPPED_DIRECTORY.glob("*.safetensors"):
        shutil.copyfile(INJECT_FILE, shipped.name)
    outcome = bnf(*command, "--weights", tmp_path if is_renamed else INJECT_FILE)
    assert (outcome.status, "inject(...).load" in outcome.err) == (2, True)


@pytest.mark.parametrize("option", [("--writer", "paper"), ("--base", "some/model")])
def test_a_check_alone_is_not_trained_on_another_writer_than_was_named(bnf, option):
    outcome = bnf(*TRAINING[0], "--check-only", *option)
    assert (outcome.status, "takes no --writer or --base" in outcome.err) == (2, True)
