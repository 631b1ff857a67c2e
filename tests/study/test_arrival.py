"""Whose record a page opens. tests/ui/test_study_people.py has the same in a browser."""

import pytest

from bnf.errors import InputError
from bnf.study.flow import BrowserState, Study, generate_resume_code, normalize_resume_code, resolve_arrival
from bnf.study.store import Store
from tests.study.simulated import create_small_design


@pytest.fixture
def study(data_dir):
    return Study(create_small_design(), Store(data_dir))


def give_consent(study, query):
    """What the browser keeps once someone has consented by this link."""
    visitor = study.identify_visitor(generate_resume_code(), query)
    study.advance(visitor, 0, "consent", {})
    return {"secret": visitor.secret, "owner": visitor.link.owner}


@pytest.mark.parametrize(
    ("first", "second", "navigation_type", "expected"),
    [
        ("?PROLIFIC_PID=amy", "?PROLIFIC_PID=amy&SESSION_ID=2", "link", "resumes"),
        ("?PROLIFIC_PID=amy", "?PROLIFIC_PID=amy", "other", "resumes"),
        ("?PROLIFIC_PID=amy", "?PROLIFIC_PID=zoe", "link", "takes over"),
        ("?PROLIFIC_PID=amy", "?PROLIFIC_PID=zoe", "other", "waits for consent"),
        ("?PROLIFIC_PID=amy", "?__theme=dark", "link", "waits for consent"),
        ("?pid=amy", "?pid=zoe", "link", "takes over"),
        ("?pid=amy", "?pid=amy", "link", "asks"),
        ("", "", "link", "asks"),
        ("", "", "other", "asks"),
        ("", "", "reload", "resumes"),
    ],
)
def test_a_second_arrival_in_one_browser(study, first, second, navigation_type, expected):
    kept = give_consent(study, first)
    arrival = resolve_arrival(study, BrowserState(query=second, stored=kept, navigation_type=navigation_type))
    if arrival.secret == kept["secret"]:
        assert expected == ("asks" if arrival.must_ask else "resumes")
    else:
        assert expected == ("takes over" if arrival.takes_over else "waits for consent")


def test_ids_come_from_the_link_or_the_secret(study):
    assert study.identify_visitor("s" * 16, "?x=1&prolific_pid=007").participant == "007"
    assert study.identify_visitor("s" * 16, "").participant != study.identify_visitor("t" * 16, "").participant
    for query in ("?PROLIFIC_PID={{%PROLIFIC_PID%}}", "?participant=../../x"):
        with pytest.raises(InputError, match="not valid"):
            study.identify_visitor("s" * 16, query)


@pytest.mark.parametrize(
    ("encoded", "expected"),
    [("a+b@x.org", "a+b@x.org"), ("a%2Bb%40x.org", "a+b@x.org"), ("+4912", "+4912"), ("o%27neil", "o'neil")],
)
def test_an_id_may_be_an_email_address_or_a_phone_number(study, encoded, expected):
    assert study.identify_visitor("s" * 16, f"?participant={encoded}").participant == expected


def test_a_resume_code_may_be_typed_loosely():
    code = generate_resume_code()
    assert normalize_resume_code(f" {code.lower().replace('-', ' ')}\n") == code
