"""`python -m bnf`, which is the same as the `bnf` command."""

from bnf.cli import main

main()
