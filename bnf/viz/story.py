"""Two stories side by side, each with the round trip back to its title."""

from markupsafe import Markup

from bnf.story.results import Comparison
from bnf.viz import terms
from bnf.viz.templating import macros, render_template
from bnf.viz.title import render_choices, render_corrected, render_title_round_trip, render_typed


def render_comparison(comparison: Comparison, *, finished: bool) -> Markup:
    """Render the questions about flagged words, the stories, and the title's round trip once they are `finished`."""
    check = comparison.check
    return render_template(
        "viz/story.html",
        comparison=comparison,
        finished=finished,
        typed_title=render_typed(check),
        corrected_title=render_corrected(check.text, check.confident),
        choices=render_choices(check, is_autocorrected=True),
        round_trip=render_title_round_trip(check) if finished else "",
        terms=terms,
    ) + macros.render_record(comparison.to_dict() | {"finished": finished})


def render_host_notice(host: str) -> Markup:
    """Render the notice that visitors' text leaves this server."""
    return macros.render_block(
        macros.render_note(f"Titles and story text are sent to {host}, where the writing model runs.")
    )
