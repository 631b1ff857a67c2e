"""Terms that several pages use, each as `Markup` with its definition in a tooltip."""

from bnf.viz.templating import macros

BNF = macros.render_term(
    "BNF",
    "Back-N-Forth, this app's check. It sends the title through the model and back, and fixes the words that do not "
    "survive the trip.",
)
INVERSE = macros.render_term(
    "inverse",
    "A second, small model, trained to work the first one backwards: from what the model made of an input, it guesses "
    "what the input was.",
)
ITR = macros.render_term(
    "ITR",
    "The information transformed rate: the share of an input's information that survives the round trip. At 1 all of "
    "it came back. Near 0 or below, none did.",
)
ETA = macros.render_term(
    "ITR, in nats",
    "The paper's own scale: how much likelier a word becomes, as a logarithm, once the model's output is known. "
    "Above 0, some of it came back.",
)
TOKENS = macros.render_term(
    "tokens", "The pieces in which a language model reads: common words, and parts of rarer ones."
)
STORYLINE = macros.render_term("Storyline", "The plan that the model makes first: one idea for each sentence.")
