"""Starts the app, locally or on a Hugging Face Space. It takes the options and variables of `bnf serve`."""

import sys

from bnf.cli import main

if __name__ == "__main__":
    sys.argv.insert(1, "serve")
    main()
