"""The About tab's links, and the manual that the app serves."""

import re
from urllib.parse import urldefrag, urljoin

import pytest
from starlette.applications import Starlette
from starlette.testclient import TestClient

from bnf.ui.about import MANUAL_ROUTE
from bnf.viz.templating import render_template
from tests.docs import ROOT


@pytest.fixture(scope="module")
def client():
    return TestClient(Starlette(routes=[MANUAL_ROUTE]))


def find_links(html):
    return re.findall(r'<a href="([^"]*)"', html)


def test_about_links_to_both_papers_and_to_pages_that_exist(client):
    links = find_links(render_template("ui/about.html", has_manual=True))
    paper_links = [link for link in links if link.startswith("https://")]
    assert len(paper_links) == 2
    assert [client.get(f"/{link}").status_code for link in links if link not in paper_links] == [200, 200]


def test_every_page_is_listed_and_its_internal_links_resolve(client):
    paths = ["/manual/", *(f"/manual/{link}" for link in find_links(client.get("/manual/").text))]
    pages = {path: client.get(path).raise_for_status().text for path in paths}
    assert len(pages) == len(list((ROOT / "docs").rglob("*.md"))) + 1
    for path, html in pages.items():
        for link in find_links(html):
            if "://" not in link:
                target, anchor = urldefrag(urljoin(path, link))
                assert target in pages and (not anchor or f'id="{anchor}"' in pages[target]), (path, link)


@pytest.mark.parametrize("name", ["missing.md", "%2E%2E/README.md", "results"])
def test_only_pages_of_the_manual_are_served(client, name):
    assert client.get(f"/manual/{name}").status_code == 404
