"""Status 1 means a failed gate, so no error may cause it."""

import errno
import sys

import pytest
import typer

from bnf import cli


class Panic(BaseException):
    pass


@pytest.mark.parametrize(
    ("exception", "status", "message"),
    [
        (typer.Exit(1), 1, ""),
        (typer.Exit(), 0, ""),
        (KeyboardInterrupt(), 130, ""),
        (typer.BadParameter("not a number"), 2, "not a number"),
        (RuntimeError("out of memory"), 2, "RuntimeError: out of memory"),
        (Panic("in Rust"), 2, "in Rust"),
        (EOFError(), 2, ""),
        (BrokenPipeError(errno.EPIPE, "Broken pipe"), 2, ""),
        (SystemExit(1), 2, ""),
        (SystemExit("from a library"), 2, "from a library"),
    ],
)
def test_only_a_failed_gate_gives_status_1(bnf, monkeypatch, exception, status, message):
    app = typer.Typer()

    @app.command()
    def fail():
        raise exception

    monkeypatch.setattr(cli, "app", app)
    for name in ("stdout", "stderr", "excepthook"):  # Typer replaces these.
        monkeypatch.setattr(sys, name, getattr(sys, name))
    outcome = bnf()
    assert outcome.status == status
    assert message in outcome.err
