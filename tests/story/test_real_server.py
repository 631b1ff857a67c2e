"""The chat writer against `transformers serve`."""

import sys
from pathlib import Path

import pytest

from bnf.story.results import Sampling
from bnf.story.writer import load_writer
from tests.servers import find_free_port, run_process

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.slow
def test_a_real_server_streams_a_storyline_and_a_sentence(tmp_path):
    port = find_free_port()
    command = [Path(sys.executable).with_name("transformers"), "serve", MODEL, "--host", "127.0.0.1", "--port", port]
    with run_process([*command, "--dtype", "float32"], port, tmp_path / "server.log"):
        writer = load_writer(writer=f"http://127.0.0.1:{port}/v1#{MODEL}")
        writer.max_attempts = 1  # The server decodes greedily, so another attempt would give the same text.
        plans = list(writer.stream_plan("The Lost Kite", Sampling(), length="short"))
        drafts = list(writer.stream_next_sentence(plans[-1], Sampling()))
    assert len({plan.storyline for plan in plans}) > len(plans[-1].storyline) > 0
    assert len(drafts[-1].story.split()) > 2
