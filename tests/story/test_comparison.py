"""Compare's two stories, and the verdict from each story's round trip."""

import pytest

from bnf.runtime.concurrency import get_last
from bnf.story.results import Comparison, Draft, Sampling, Story
from bnf.story.write import compare, write_story
from bnf.story.writer import load_writer
from bnf.title.check import load_checker
from bnf.title.results import StoryItr
from bnf.viz.story import render_comparison
from tests.ui.scripted_app import ScriptedChecker


@pytest.mark.parametrize(
    ("verdict", "headline"),
    [
        ("fits", "did no harm"),
        ("does not fit", "Without BNF, the story is not"),
        ("cannot tell", "mistake did harm"),
    ],
)
def test_the_view_has_the_verdict_the_itr_and_the_filters_notice(verdict, headline):
    check = ScriptedChecker().check("The <b>mirrror")
    story = Story(check.text, Draft(check.text, ("<b>",), ("A <b>mirror</b> broke.",), is_filtered=True), 0, None)
    view = render_comparison(Comparison(check, story, story, StoryItr(-0.204, 0.75, verdict)), finished=False)
    assert all(text in view for text in (headline, "0.75 for the fixed", "-0.20 for the title", "word filter"))
    assert "<b>" not in view
    assert headline not in render_comparison(Comparison(check, story, story), finished=False)


@pytest.mark.slow
def test_each_side_is_the_story_that_its_title_gives_alone():
    both = get_last(compare(load_writer(), load_checker().check("The mirrror"), Sampling(4), length="short"))
    for side, title in ((both.without, "The mirrror"), (both.with_bnf, "The mirror")):
        assert side.draft == write_story(title, bnf=False, seed=4, length="short").draft


@pytest.mark.slow
@pytest.mark.parametrize("title", ["The Lighthose Keeper", "the lighthose keeper"])
def test_a_story_about_the_corrected_title_fits_it_and_an_unrelated_one_does_not(title):
    check = load_checker().check(title)
    check = check.accept_fixes({word.text: word.read_as for word in check.flagged})
    texts = (
        "Tom baked bread every morning. One day the oven broke. He fixed it, and the village ate again.",
        "Ann kept the lighthouse for forty years. In a storm its lamp failed. The keeper lit a fire, and saved a ship.",
    )
    without, with_bnf = (Story(check.text, Draft(check.text, ("item",), (text,)), 0, None) for text in texts)
    comparison = Comparison(check, without, with_bnf).add_itr(load_checker().measure_story)
    assert (comparison.itr_without.verdict, comparison.itr_with.verdict) == ("does not fit", "fits")
