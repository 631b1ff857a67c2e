"""Any chat model as the writer, on a mock endpoint and on tiny random weights."""

import threading
import uuid
from itertools import count

import pytest

import bnf as package
from bnf.errors import InputError, ModelError
from bnf.runtime.concurrency import get_last
from bnf.story.chat_writer import parse_list
from bnf.story.results import Draft, Sampling
from bnf.story.writer import load_writer
from tests.endpoint import build_chunk, error, stream_words

ITEMS = ("Mia finds a kite", "It rips", "She sews it", "The wind rises", "It flies")
SENTENCES = ("Mia found a kite.", "It ripped on a thorn.", "She sewed it up.", "The wind rose.", "It flew!")


def number_lines(lines, start=1):
    return "\n".join(f"{number}. {line}" for number, line in enumerate(lines, start))


def reply_with_story(request):
    """Repeat the whole list each time, as small models do."""
    return number_lines(ITEMS if len(request["messages"]) == 1 else SENTENCES)


@pytest.fixture
def url(endpoint):
    """The fragment keeps tests that get the same port from sharing a cached writer."""
    endpoint.reply = reply_with_story
    return f"{endpoint.url}#{uuid.uuid4()}"


def write_story(url, title="The Kite", **options):
    return package.write_story(title, bnf=False, length="short", writer=url, **{"seed": 1} | options)


@pytest.mark.parametrize(
    "reply",
    [
        "1. Mr. Oak woke.\n2. He had 1.5 eggs.",
        "Sure! Here it is:\n\n# The Oak\n\n1) **Mr. Oak** woke.\n\n2) He had 1.5 eggs.\n\nI hope you like it!",
        "**1.** Mr. Oak woke.\r\n**2.** He had 1.5 eggs.",
        "- Mr. Oak woke.\n- He had 1.5 eggs.",
        "Event 1: Mr. Oak woke.\nEvent 2: He had 1.5 eggs.",
        "**The Oak**\n\nHere is the story:\nMr. Oak woke. He had 1.5 eggs.",
    ],
)
def test_parse_list_reads_common_formats_and_no_prefix_gives_a_wrong_entry(reply):
    expected = ["Mr. Oak woke.", "He had 1.5 eggs."]
    assert parse_list(reply, is_complete=True) == (expected, "")
    for end in range(len(reply)):
        entries, _ = parse_list(reply[:end], is_complete=False)
        assert entries == expected[: len(entries)]


def test_a_story_takes_two_requests_with_the_writers_own_key(bnf, endpoint, url, monkeypatch):
    monkeypatch.setenv("BNF_WRITER", url)
    monkeypatch.setenv("BNF_API_KEY", "for-the-audit")
    monkeypatch.setenv("BNF_WRITER_API_KEY", "sesame")
    [story] = bnf("story", 'The "Kite"\nGenre: horror', "--no-bnf", "--length", "short", "--json").records
    assert (story["storyline"], story["story"], story["note"]) == (list(ITEMS), " ".join(SENTENCES), "")
    plan_request, story_request = endpoint.requests
    assert plan_request["messages"][0]["content"].endswith('\nTitle: "The \\"Kite\\" Genre: horror"')
    assert story_request["messages"][0] == plan_request["messages"][0]
    assert endpoint.last_headers["Authorization"] == "Bearer sesame"


def test_the_seed_decides_the_requests(endpoint, url):
    for seed in (1, 1, 2**62):
        write_story(url, seed=seed)
    first, again, other = (request["seed"] for request in endpoint.requests[::2])
    assert first == again != other < 2**31


def test_parameters_that_the_server_rejects_are_omitted(endpoint, url):
    def reply(request):
        unknown = sorted({"chat_template_kwargs", "reasoning_effort", "seed"} & set(request))
        return error(400, f"Unrecognized request argument: {unknown[0]}") if unknown else reply_with_story(request)

    endpoint.reply = reply
    assert write_story(url).draft.sentences == SENTENCES


def test_an_interrupted_stream_continues_from_the_sentences_already_shown(endpoint, url):
    def interrupt_stream():
        yield build_chunk(number_lines(SENTENCES)[:55])
        was_shown.wait(30)

    was_shown = threading.Event()
    replies = iter([interrupt_stream(), "1. Another start.\n2. Another story."])
    endpoint.reply = lambda _: next(replies, number_lines(SENTENCES[2:], start=3))
    for draft in load_writer(writer=url).finish(Draft("The Kite", ITEMS), Sampling()):
        if len(draft.sentences) > 2:
            was_shown.set()
    assert draft.sentences == SENTENCES


def test_a_truncated_reply_continues_from_its_last_complete_sentence(endpoint, url):
    replies = iter([iter([build_chunk(number_lines(SENTENCES)[:55], "length")])])
    endpoint.reply = lambda request: next(replies, number_lines(SENTENCES[2:], start=3))
    assert get_last(load_writer(writer=url).finish(Draft("The Kite", ITEMS), Sampling())).sentences == SENTENCES
    assert "2. It ripped on a thorn.\nWrite only sentences 3 to 5" in endpoint.requests[1]["messages"][-1]["content"]


def test_one_sentence_ends_the_request(endpoint, url):
    def stream_forever(_):
        for number in count(2):
            yield from list(stream_words(f"\n{number}. Sentence {number} is here."))[:-2]
            if endpoint.closed.wait(0.01):
                return

    endpoint.reply = stream_forever
    written = get_last(
        load_writer(writer=url).stream_next_sentence(Draft("The Kite", ITEMS, SENTENCES[:1]), Sampling())
    )
    assert written.sentences == (SENTENCES[0], "Sentence 2 is here.")
    assert endpoint.client_disconnected.wait(10)


def test_replan_follows_an_edit_and_keeps_typed_items(endpoint, url):
    endpoint.reply = lambda _: number_lines(["Mia found a pony", "It limps", "Ignored", "It heals", "They ride"])
    draft = Draft("The Kite", ITEMS, ("Mia found a pony.",), None, frozenset([2]), {0: SENTENCES[0]})
    replanned = load_writer(writer=url).replan(draft, Sampling())
    assert replanned.storyline == (ITEMS[0], "It limps", ITEMS[2], "It heals", "They ride")
    assert "1. Mia found a pony\n3. She sews it\n" in endpoint.requests[0]["messages"][0]["content"]


@pytest.mark.parametrize(
    ("title", "sentence", "is_kept"),
    [
        ("Dick Whittington and His Cat", "Dick walked to London.", True),
        ("The Kite", "What a dick he was.", False),
        ("The Kite", "They watched porn.", False),
    ],
)
def test_the_word_filter_says_when_it_drops_a_sentence(endpoint, url, title, sentence, is_kept):
    lines = number_lines([*SENTENCES[:4], sentence])
    endpoint.reply = lambda request: reply_with_story(request) if len(request["messages"]) == 1 else lines
    story = write_story(url, title)
    assert story.draft.sentences == (*SENTENCES[:4], sentence if is_kept else "")
    assert ("word filter" in story.note) != is_kept


@pytest.mark.parametrize(
    ("reply", "expected_error", "message"),
    [
        (error(401, "Bad key."), ModelError, "status 401.*BNF_WRITER_API_KEY"),
        (error(503, "Overloaded."), ModelError, "status 503.*Overloaded"),
        ({"message": {"refusal": "No."}, "finish_reason": "stop"}, InputError, "declined"),
        ("", InputError, "gave no storyline"),
    ],
)
def test_a_failure_names_its_cause(endpoint, url, reply, expected_error, message):
    endpoint.reply = lambda _: reply
    with pytest.raises(expected_error, match=message):
        write_story(url)
    assert len(endpoint.requests) <= 3


@pytest.mark.parametrize("url", ["http://", "http://127.0.0.1:port/v1", "http://[::1/v1"])
def test_an_invalid_url_is_a_clear_error(url):
    with pytest.raises(InputError, match="no valid host and port"):
        write_story(url)


def test_a_model_directory_loads_as_a_writer(tiny_causal, monkeypatch):
    monkeypatch.setattr("bnf.story.chat_writer.MAX_ITEM_TOKENS", 4)
    writer = load_writer(writer=tiny_causal)
    replies = [list(writer._stream_storyline("The Kite", None, 5, Sampling(seed), 0, {})) for seed in (1, 1, 2)]
    assert (writer.host, replies[0]) == (None, replies[1])
    assert replies[0] != replies[2]
