"""The store, against a stand-in for the Hub. Logs are written directly, as a study writes them."""

import json
import random
import time
from bisect import bisect_left, bisect_right
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import pairwise

import pytest

from bnf.study.design import load_design
from bnf.study.feedback import Feedback, read_feedback
from bnf.study.flow import Study
from bnf.study.log import LogError
from bnf.study.participants import erase_participant, get_participant_log, get_study_directory
from bnf.study.store import HubStore, StoreError, open_owner_store, open_store
from bnf.study.store.rate_limiter import BUCKET_CAPACITY, MIN_COMMITS_PER_HOUR, SECONDS_PER_HOUR, CommitRateLimiter
from tests.hub import COMMITS_PER_HOUR, REPOSITORY, stand_in_hub
from tests.servers import wait_until

STUDY = "writing"


@pytest.fixture
def hub():
    with stand_in_hub() as server, server.as_default:
        yield server


@pytest.fixture
def start(hub, tmp_path):
    """Starts a store on the named disk."""
    with ExitStack() as stores:

        def start_store(disk="disk", rate_limiter=None):
            store = HubStore(
                tmp_path / disk, REPOSITORY, rate_limiter or CommitRateLimiter(COMMITS_PER_HOUR * hub.speed)
            )
            stores.callback(store.close, timeout=0)
            return store

        yield start_store


def get_log(store, name):
    return get_participant_log(get_study_directory(store, STUDY), name)


def append_text(store, name, text):
    log = get_log(store, name)
    log.append({"participant": name, "event": "note", "details": json.dumps(text)})
    store.mark_changed(log.path)
    return log.list_files()


def read_texts(store, name):
    return [json.loads(row["details"]) for row in get_log(store, name).read()]


def is_in_history(hub, text):
    return text in repr(hub.history)


def test_everything_comes_back_after_the_disk_is_wiped(start):
    first = start("first")
    append_text(first, "zoe", "It opened.\n👻")
    assert Feedback(first).rate("title", 5, "before") or first.sync()
    second = start("second")
    Feedback(second).rate("title", 4, "after")
    second.close()
    third = start("third")
    assert read_texts(third, "zoe") == ["It opened.\n👻"]
    assert [row["comment"] for row in read_feedback(third.folder)] == ["before", "after"]


def test_rows_that_nobody_waits_for_are_uploaded_too(hub, start):
    append_text(start(), "zoe", "unasked")
    wait_until(lambda: is_in_history(hub, "unasked"))


def test_a_hundred_participants_in_an_hour_have_their_rows_stored_before_their_codes(hub, start):
    hub.speed = 300
    hub.stall_every, hub.stall_seconds = 25, 0.2
    store, hour = start(), SECONDS_PER_HOUR / hub.speed

    def simulate_participant(number):
        name = f"P{number}"
        time.sleep(hour * number / 100)
        for stage in range(11):
            files = append_text(store, name, f"stage {stage}")
            time.sleep(hour / 60)
        assert store.sync(files)
        return hub.history[-1][files[0].relative_to(store.folder).as_posix()] == files[0].read_bytes()

    with ThreadPoolExecutor(100) as pool:
        assert all(pool.map(simulate_participant, range(100)))
    assert hub.refused == 0


def simulate_waits(finishes):
    """Each participant's wait for an upload to begin, and the times of all commits, while rows never stop coming."""
    rate_limiter, now, waits, commits = CommitRateLimiter(), 0.0, [], []
    finishes = sorted(finishes)
    while finishes:
        unasked_at = rate_limiter.get_due_time(awaited=False, changed=True)
        asked_at = max(finishes[0], rate_limiter.get_due_time(awaited=True, changed=True))
        now = max(now, min(unasked_at, asked_at))
        rate_limiter.record_commit(now)
        rate_limiter.record_success(now)
        commits.append(now)
        waits += [now - finish for finish in finishes if finish <= now]
        finishes = [finish for finish in finishes if finish > now]
    return sorted(waits), commits


@pytest.mark.parametrize(("per_hour", "median_wait"), [(30, 0), (100, 5), (3000, 20)])
def test_the_pace_keeps_waits_short_and_commits_within_the_limit(per_hour, median_wait):
    rng, hours = random.Random(0), 5
    waits, commits = simulate_waits(rng.uniform(0, hours * SECONDS_PER_HOUR) for _ in range(hours * per_hour))
    assert waits[len(waits) // 2] <= median_wait
    assert waits[-1] < 33
    in_the_next_hour = [
        bisect_right(commits, start + SECONDS_PER_HOUR) - bisect_left(commits, start) for start in commits
    ]
    assert max(in_the_next_hour) <= MIN_COMMITS_PER_HOUR - 5
    assert max(later - earlier for earlier, later in pairwise(commits)) < 65


def test_a_stored_log_waits_for_nobody_and_a_stop_does_not_wait_for_its_turn(hub, start):
    store = start(rate_limiter=CommitRateLimiter())
    for number in range(BUCKET_CAPACITY):
        assert store.sync(append_text(store, "zoe", f"row {number}"))
    assert not store.sync(append_text(store, "max", "out of turn"), timeout=0.2)
    assert store.sync(get_log(store, "zoe").list_files(), timeout=0)
    store.close()
    assert is_in_history(hub, "out of turn")


def test_rows_wait_out_an_outage_and_a_used_up_limit(hub, start):
    store = start()
    hub.down = True
    files = append_text(store, "zoe", "patient")
    assert not store.sync(files, timeout=0.3)
    hub.commit_times, hub.down = [float("inf")] * COMMITS_PER_HOUR, False
    wait_until(lambda: hub.refused)
    assert (store.sync(files, timeout=0), hub.history) == (False, [{}])
    hub.commit_times = []
    assert store.sync(files) and is_in_history(hub, "patient")


@pytest.mark.parametrize("route", [f"/api/datasets/{REPOSITORY}", "/preupload/", "/commit/", "/super-squash/"])
def test_a_request_that_is_never_answered_holds_nothing_up(hub, start, monkeypatch, route):
    store = start()
    assert store.sync(append_text(store, "leaver", "private"))
    monkeypatch.setattr("bnf.study.store.hub.REQUEST_TIMEOUT_SECONDS", 0.5)
    hub.stall_next = route
    append_text(store, "zoe", "kept")
    erase_participant(store, STUDY, "leaver", "withdrew")
    assert store.sync()
    assert (hub.stall_next, is_in_history(hub, "kept"), is_in_history(hub, "private")) == (None, True, False)


@pytest.mark.parametrize("route", ["/create", "/tree/", "/resolve/"])
def test_nor_does_it_hold_up_the_start(hub, start, monkeypatch, route):
    first = start("first")
    append_text(first, "zoe", "kept")
    first.close()
    monkeypatch.setattr("bnf.study.store.hub.REQUEST_TIMEOUT_SECONDS", 1)
    hub.stall_next = route
    assert (read_texts(start("second"), "zoe"), hub.stall_next) == (["kept"], None)


def test_the_start_waits_out_a_five_minute_rate_limit(hub, start, capsys):
    first = start("first")
    append_text(first, "zoe", "kept")
    first.close()
    hub.rate_limited_until = time.monotonic() + 300 / hub.speed
    assert read_texts(start("second"), "zoe") == ["kept"]
    assert "rate limit is reached" in capsys.readouterr().err


def test_a_rate_limit_that_never_ends_is_not_blamed_on_the_token(hub, start, monkeypatch):
    monkeypatch.setattr("bnf.study.store.hub.RATE_LIMIT_TIMEOUT_SECONDS", 0.5)
    hub.rate_limited_until = float("inf")
    with pytest.raises(StoreError, match="rate limit has not ended") as raised:
        start()
    assert "HF_TOKEN" not in str(raised.value)


def test_a_commit_that_arrives_late_does_not_undo_an_erasure(hub, start, monkeypatch):
    store = start()
    monkeypatch.setattr("bnf.study.store.hub.REQUEST_TIMEOUT_SECONDS", 0.5)
    hub.stall_next = "/commit/"
    append_text(store, "leaver", "private")
    wait_until(lambda: hub.stall_next is None)
    erase_participant(store, STUDY, "leaver", "withdrew")
    assert store.sync()
    hub.release.set()
    wait_until(lambda: hub.outdated)
    assert not is_in_history(hub, "private")


def test_nothing_goes_to_a_public_repository_even_if_it_is_made_public_later(hub, start):
    store = start()
    hub.private = False
    assert not store.sync(append_text(store, "zoe", "private"), timeout=0.5)
    with pytest.raises(StoreError, match="is public"):
        start("other")
    assert hub.history == [{}]
    hub.private = True
    assert store.sync()


def test_the_owners_erasure_reaches_the_history_and_every_file_on_the_space(hub, start):
    space = start()
    append_text(space, "stayer", "kept")
    assert space.sync(append_text(space, "leaver", "private"))
    with open_owner_store() as owner:
        hub.down = True
        log = get_log(space, "leaver")
        log.get_next().write_bytes(log.path.read_bytes())
        space.close(timeout=0)
        hub.down = False
        erase_participant(owner, STUDY, "leaver", "deleted")
        assert owner.sync()
    assert (is_in_history(hub, "private"), is_in_history(hub, "kept")) == (False, True)

    assert start().sync()
    assert not is_in_history(hub, "private")
    assert not any(b"private" in path.read_bytes() for path in space.folder.rglob("*.csv"))


def test_a_running_space_follows_an_erasure_unasked(start):
    space = start()
    files = append_text(space, "leaver", "private")
    assert space.sync(files)
    with open_owner_store() as owner:
        erase_participant(owner, STUDY, "leaver", "deleted")
        assert owner.sync()
    wait_until(lambda: b"private" not in files[0].read_bytes())


def test_what_an_outage_held_back_is_sent_after_a_restart(hub, start):
    store = start()
    assert store.sync(append_text(store, "leaver", "private"))
    hub.down = True
    erase_participant(store, STUDY, "leaver", "withdrew")
    append_text(store, "newcomer", "kept")
    store.close(timeout=0)
    hub.down = False
    assert start().sync()
    assert (is_in_history(hub, "private"), is_in_history(hub, "kept")) == (False, True)


def test_two_starts_that_overlap_lose_no_row(start):
    old = start("old")
    assert old.sync(append_text(old, "zoe", "first"))
    new = start("new")
    for number in range(3):
        append_text(old, "zoe", f"old {number}")
        append_text(new, "zoe", f"new {number}")
    assert old.sync() and new.sync()
    assert sorted(read_texts(start("later"), "zoe")) == ["first", "new 0", "new 1", "new 2", "old 0", "old 1", "old 2"]


def test_the_owners_edits_on_the_website_stand_and_newer_rows_are_kept(hub, start):
    store = start(rate_limiter=CommitRateLimiter())
    edited, deleted = append_text(store, "zoe", "my address")[0], append_text(store, "pilot", "a trial run")[0]
    assert store.sync()
    names = [path.relative_to(store.folder).as_posix() for path in (edited, deleted)]
    hub.edit({names[0]: edited.read_bytes().replace(b"my address", b"[removed]"), names[1]: None})
    assert store.sync(append_text(store, "zoe", "newer"))
    later = start("later")
    assert (read_texts(later, "zoe"), read_texts(later, "pilot")) == (["[removed]", "newer"], [])


def test_an_edit_also_stands_if_the_server_was_stopped_and_kept_its_disk(hub, start):
    store = start()
    [path] = append_text(store, "zoe", "my address")
    store.close()
    name = path.relative_to(store.folder).as_posix()
    hub.edit({name: path.read_bytes().replace(b"my address", b"[removed]")})
    append_text(store, "zoe", "not yet sent")
    assert start().sync()
    assert "my address" not in repr(hub.history[-1])
    assert read_texts(start("later"), "zoe") == ["[removed]", "not yet sent"]


def test_looking_at_the_logs_changes_nothing(hub, start):
    store = start()
    append_text(store, "leaver", "private")
    erase_participant(store, STUDY, "leaver", "withdrew")
    store.close()
    hub.requests.clear()
    with open_owner_store() as owner:
        assert owner.sync() and get_log(owner, "leaver").list_files()
    assert {request.split()[0] for request in hub.requests} == {"GET"}
    assert not owner.folder.exists()


def test_a_wrong_token_or_limit_is_named(hub, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="is HF_TOKEN allowed"):
        patch.setenv("HF_TOKEN", "hf_other")
        open_store()
    with monkeypatch.context() as patch, pytest.raises(StoreError, match="at least 128"):
        patch.setenv("BNF_COMMITS_PER_HOUR", "many")
        open_store()


def test_on_a_space_no_directory_is_durable(monkeypatch):
    monkeypatch.setenv("SPACE_ID", "someone/space")
    with pytest.raises(StoreError, match="would lose its answers"):
        Study(load_design("default"), open_store())
    with pytest.raises(LogError, match="nothing was saved"):
        Feedback(open_store()).rate("title", 5)
