"""The endpoint backend, against mock servers that refuse, stall and disconnect."""

import itertools
import signal
import subprocess
import sys
import threading
import time

import pytest

from bnf.errors import BnfError, ModelError
from bnf.runtime.backends import BackendOptions, Prompt, Reply, Usage, load_backend
from bnf.runtime.concurrency import CANCEL_EVENT
from tests.endpoint import build_chunk, error

PROMPT = Prompt("Is a dog an animal?")
TEXT = "A dog is an animal. Answer: yes"


def request_reply(url, **options):
    return load_backend(url, BackendOptions(**options)).complete_unbatched(PROMPT)


def set_replies(endpoint, *replies):
    """Give each of `replies` once, and then `TEXT`."""
    remaining = iter(replies)
    endpoint.reply = lambda _: next(remaining, TEXT)


def test_timeouts_and_429s_are_retried_and_counted(endpoint, monkeypatch):
    monkeypatch.setenv("BNF_API_KEY", "sesame")
    replies = iter([lambda: error(429, "Slow down."), endpoint.stall])
    endpoint.reply = lambda _: next(replies, lambda: TEXT)()
    assert request_reply(endpoint.url, timeout=1) == Reply(TEXT, Usage(len(endpoint.requests), 10, 3))
    assert len(endpoint.requests) >= 3
    assert (endpoint.requests[-1]["model"], endpoint.requests[-1]["temperature"]) == ("listed", 0)
    assert endpoint.last_headers["Authorization"] == "Bearer sesame"


def test_credentials_for_openai_do_not_go_to_another_server(endpoint, monkeypatch):
    monkeypatch.delenv("BNF_API_KEY", raising=False)
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, "made-up-secret")
    assert request_reply(endpoint.url).text == TEXT
    assert "made-up-secret" not in str(endpoint.last_headers)
    assert "Authorization" not in endpoint.last_headers


@pytest.mark.parametrize("location", ["status", "body", "choice"])
@pytest.mark.parametrize(("status", "request_count"), [(429, 2), (502, 2), (401, 1), (400, 1)])
def test_an_error_keeps_its_message_and_hides_the_key(endpoint, monkeypatch, location, status, request_count):
    monkeypatch.setenv("BNF_API_KEY", "sesame")
    _, body = error(status, "The quota of sesame is used up.", code=status)
    choice = {"message": {"content": "A dog"}, "finish_reason": "error", **body}
    endpoint.reply = lambda _: {"status": (status, body), "body": (200, body), "choice": choice}[location]
    with pytest.raises(ModelError, match=rf"status {status}.*The quota of \*\*\* is used up"):
        request_reply(endpoint.url, retries=1)
    assert len(endpoint.requests) == request_count


@pytest.mark.parametrize("body", [{"choices": []}, {"choices": "none"}, "<html>"])
def test_a_response_that_is_no_completion_is_a_clear_error(endpoint, body):
    endpoint.reply = lambda _: (200, body)
    with pytest.raises(ModelError, match="no chat completion"):
        request_reply(endpoint.url)


@pytest.mark.parametrize(("finish_reason", "request_count"), [("error", 2), ("abort", 2), ("repetition", 1)])
def test_an_interrupted_reply_has_a_fault(endpoint, finish_reason, request_count):
    endpoint.reply = lambda _: {"message": {"content": "Yes, a dog is not"}, "finish_reason": finish_reason}
    reply = request_reply(endpoint.url, retries=1)
    assert reply.fault == f"cut off by the endpoint, with finish_reason '{finish_reason}'"
    assert reply.usage == Usage(request_count, 10 * request_count, 3 * request_count)


@pytest.mark.parametrize("suffix", ["?api-version=2024-06", "/chat/completions?api-version=2024-06"])
def test_a_query_string_is_kept(endpoint, suffix):
    assert request_reply(endpoint.url + suffix).text == TEXT
    assert endpoint.paths == ["/v1/models?api-version=2024-06", "/v1/chat/completions?api-version=2024-06"]


def test_the_proxy_variables_are_obeyed(start_endpoint, monkeypatch):
    proxy, endpoint = start_endpoint(), start_endpoint()
    monkeypatch.setenv("HTTP_PROXY", proxy.url.removesuffix("/v1"))
    assert request_reply(endpoint.url).text == TEXT
    assert (proxy.paths[-1], endpoint.paths) == (f"{endpoint.url}/chat/completions", [])


def test_one_of_several_models_must_be_named(endpoint):
    endpoint.models = ["paid-model", "llama3.2:3b"]
    with pytest.raises(ModelError, match=r"2 models, among them paid-model, llama3\.2:3b.*#NAME"):
        load_backend(endpoint.url)
    request_reply(f"{endpoint.url}#llama3.2:3b")
    assert [request["model"] for request in endpoint.requests] == ["llama3.2:3b"]


@pytest.mark.parametrize(
    "content",
    [
        [{"type": "thinking", "thinking": [{"type": "text", "text": "No"}]}, {"type": "text", "text": TEXT}],
        f"<think>No.</think>\n{TEXT}",
        f"No.</think>\n{TEXT}",
        f"[THINK]No.[/THINK]{TEXT}",
        f"<|channel|>analysis<|message|>No.<|end|><|start|>assistant<|channel|>final<|message|>{TEXT}<|return|>",
        f"analysisThe answer is no.assistantfinal{TEXT}",
        f"<|channel>thought\nNo.<channel|>{TEXT}<turn|>",
    ],
)
def test_reasoning_is_removed(endpoint, content):
    endpoint.reply = lambda _: content
    assert request_reply(endpoint.url).text == TEXT


@pytest.mark.parametrize(
    "limit_reached",
    [
        {"message": {"content": None}, "finish_reason": "length"},
        {"message": {"content": "<|channel|>analysis<|message|>Well"}, "finish_reason": "length"},
        error(400, "Could not finish the message because max_tokens or model output limit was reached."),
    ],
)
def test_the_dialect_of_a_reasoning_model_is_remembered(endpoint, limit_reached):
    def reply(request):
        if "max_tokens" in request:
            return error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.")
        if "temperature" in request:
            return error(400, "Unsupported value: 'temperature' does not support 0 with this model.")
        return limit_reached if request["max_completion_tokens"] < 2000 else TEXT

    endpoint.reply, backend = reply, load_backend(endpoint.url)
    replies = [backend.complete_unbatched(PROMPT) for _ in range(2)]
    assert [(reply.text, reply.usage.requests) for reply in replies] == [(TEXT, 4), (TEXT, 1)]


@pytest.mark.parametrize(
    "message",
    [
        "This model's maximum context length is 5000 tokens.",
        "max_tokens=16384 cannot be greater than max_model_len=max_total_tokens=5000.",
    ],
)
def test_the_reasoning_limit_shrinks_to_what_the_server_allows(endpoint, message):
    cut_off = {"message": {"content": "<think>Well, a dog"}, "finish_reason": "length"}
    endpoint.reply = lambda request: error(400, message) if request["max_tokens"] > 5000 else cut_off
    assert request_reply(endpoint.url).fault == "cut off at 4096 tokens"
    assert [request["max_tokens"] for request in endpoint.requests] == [512, 16384, 8192, 4096]


@pytest.mark.slow
def test_requests_do_not_time_out_in_the_queue_of_a_serial_server(endpoint):
    def reply(_):
        with lock:
            time.sleep(0.4)
            return TEXT

    lock, endpoint.reply = threading.Lock(), reply
    backend = load_backend(endpoint.url, BackendOptions(timeout=2, retries=0))
    assert [reply.text for _, reply in backend.complete([PROMPT] * 8)] == [TEXT] * 8


@pytest.mark.parametrize(
    "failure",
    [
        [build_chunk("A cat")],
        [build_chunk("A cat"), {"error": {"message": "Slow down.", "code": 429}}],
        [build_chunk("A cat", "abort")],
    ],
)
def test_a_truncated_stream_is_retried(endpoint, failure):
    set_replies(endpoint, iter(failure))
    assert list(load_backend(endpoint.url).stream(PROMPT))[-1] == Reply(TEXT, Usage(2, 10, 3))


def test_a_stream_that_stalls_times_out(endpoint):
    endpoint.reply = lambda _: itertools.chain([build_chunk("A cat")], map(endpoint.stall, [None]))
    replies = load_backend(endpoint.url, BackendOptions(timeout=1, retries=0)).stream(PROMPT)
    assert next(replies).text == "A cat"
    with pytest.raises(ModelError, match="timed out after 1 seconds"):
        list(replies)


def test_closing_a_stream_disconnects(endpoint):
    def stream_forever(_):
        while not endpoint.closed.wait(0.01):
            yield build_chunk("word ")

    endpoint.reply = stream_forever
    replies = load_backend(endpoint.url).stream(PROMPT)
    assert next(replies).text.startswith("word")
    replies.close()
    assert endpoint.client_disconnected.wait(10)


def test_cancellation_ends_a_stalled_stream(endpoint):
    stop = threading.Event()
    endpoint.reply = lambda _: stop.set() or endpoint.stall()
    replies, token = load_backend(endpoint.url).stream(PROMPT), CANCEL_EVENT.set(stop)
    with pytest.raises(BnfError, match="stopped"):
        list(replies)
    CANCEL_EVENT.reset(token)


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot send SIGINT to one process.")
def test_ctrl_c_ends_a_process_whose_endpoint_has_stalled(endpoint):
    received = threading.Event()
    endpoint.reply = lambda _: received.set() or endpoint.stall()
    program = f"""
import signal
from bnf.runtime.backends import Prompt, load_backend
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits SIG_IGN.
list(load_backend("{endpoint.url}").complete([Prompt("Hello")] * 20))
"""
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.DEVNULL) as process:
        try:
            assert received.wait(120)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT
        finally:
            process.kill()
