import pytest

from bnf import corrupt_title
from bnf.errors import InputError


def test_the_default_needs_no_tagger(bnf):
    [record] = bnf("corrupt", "The Window", "--json").records
    assert record["word"] == "Window" != record["replacement"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [({"kind": "bogus"}, "spelling, confusion"), ({"seed": 2**64}, "seed"), ({"title": None}, "title is empty")],
)
def test_python_refuses_what_the_command_refuses(arguments, message):
    with pytest.raises(InputError, match=message):
        corrupt_title(**{"title": "Can you hear the window?", **arguments})
