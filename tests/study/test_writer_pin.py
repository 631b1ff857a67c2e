"""A study refuses to go on with another writer."""

import pytest

from bnf.errors import ModelError
from bnf.study.design import load_design
from bnf.study.flow import OpenStory, Study
from bnf.ui.cowriter import Host
from bnf.ui.cowriter.requests import handle_request
from bnf.ui.services import Services, Settings
from tests.study.simulated import create_visitor, simulate_participant


def test_a_study_records_and_pins_its_writer(endpoint):
    def start_services(model):
        return Services(Settings(study="default", writer=f"{endpoint.url}?key=secret#{model}"))

    services = start_services("first")
    study = Study(load_design("default"), services.store)
    story = OpenStory(study, create_visitor(study, "zoe"), simulate_participant(study, "zoe", steps=2).step)
    request = {"action": "plan", "retry_count": 0, "draft": {"title": {"text": "The Kite"}}}
    assert handle_request({"name": "plan", "context": "", "request": request}, services, lambda _: Host(None, story))[
        "items"
    ]

    [event] = study.read_record(create_visitor(study, "zoe")).get_events("generation")
    assert (event.details["writer"], event.details["writer_host"]) == ("first", "127.0.0.1")
    assert "secret" not in str(event.details)
    assert start_services("first").writer().name == "first"
    with pytest.raises(ModelError, match="began with the writer 'first', not 'second'"):
        start_services("second").writer()
