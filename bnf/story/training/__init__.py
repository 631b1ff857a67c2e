"""`bnf train story`."""
