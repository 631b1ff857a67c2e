"""The Story tab or a study, with a scripted writer and checker: `python -m tests.ui.scripted_app PORT [STUDY]`."""

import os
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from types import SimpleNamespace

from bnf.runtime.concurrency import raise_if_cancelled
from bnf.story.manuscript import RETRY_SEED_OFFSET
from bnf.story.options import LENGTHS
from bnf.story.results import Draft
from bnf.text.words import find_word_spans
from bnf.title.results import StoryItr, TitleCheck, Word
from tests.servers import run_process

FIXES = {"mirrror": "mirror", "winndow": "window", "celllar": "cellar", "glimmmer": "glimmer", "Sara": "Sarah"}


def run_until_cancelled():
    print("Endless work started.", flush=True)
    try:
        while True:
            raise_if_cancelled()
            time.sleep(0.02)
    finally:
        print("Endless work ended.", flush=True)


class ScriptedWriter:
    """Echoes its inputs. It misspells "glimmer", to test that generated text is not flagged."""

    name = version = "scripted"
    host = None
    validate_title = str

    def write(self, title, sampling, genre, length):
        yield Draft(title, ("an idea",), (f"This is about {title}.",))

    def plan(self, title, sampling, genre=None, length="medium"):
        attempt = sampling.seed // RETRY_SEED_OFFSET
        items = [f"{genre or 'glimmmer'} idea {number}.{attempt}" for number in range(1, LENGTHS[length] + 1)]
        return Draft(title, tuple(items), genre=genre)

    def replan(self, draft, sampling):
        """Change the remaining storyline only if the story contains "pony"."""
        storyline = list(draft.storyline)
        for index in range(len(draft.sentences), len(storyline)):
            if "pony" in draft.story and index not in draft.typed_items:
                storyline[index] = f"pony idea {index + 1}, after {len(draft.sentences)}"
        return replace(draft, storyline=tuple(storyline))

    def stream_next_sentence(self, draft, sampling):
        item = draft.storyline[len(draft.sentences)]
        if item == "endless":
            run_until_cancelled()
        last_word = (" ".join(draft.sentences).split() or ["nothing"])[-1].strip(".")
        sentence = f"Take {sampling.seed // RETRY_SEED_OFFSET} of {item or 'no idea'}, after {last_word}, ends."
        yield replace(draft, sentences=(*draft.sentences, "Half a"))
        yield replace(draft, sentences=(*draft.sentences, "" if item == "impossible" else sentence))


class ScriptedChecker:
    """Flags the words of `FIXES`, and no others."""

    def check(self, text, words=()):
        flagged = []
        for span in find_word_spans(text):
            if (fix := FIXES.get(span.extract(text))) and span.extract(text) not in words:
                flagged.append(
                    Word(span.extract(text), span.start, span.end, 0.0, True, [fix], fix, confident=fix != "Sarah")
                )
        return TitleCheck(text, flagged, True, [], diagnosis=None)

    check_sentence = check

    def check_batch(self, texts, words=()):
        return [self.check(text, words) for text in texts]

    def measure_story(self, check, story):
        return StoryItr(0.0, 0.0, "cannot tell")


@contextmanager
def serve_scripted_app(directory, port, *study, **environment):
    """Serve the app in a subprocess, which is killed on exit. Its logs are in `directory / "data"`."""
    command = [sys.executable, "-m", __name__, port, *study]
    with run_process(command, port, directory / "log", BNF_DATA_DIR=str(directory / "data"), **environment) as process:
        yield SimpleNamespace(
            url=f"http://127.0.0.1:{port}", directory=directory / "data", log=directory / "log", process=process
        )
    assert "Traceback" not in (directory / "log").read_text(), (directory / "log").read_text()


def main(port, study=None):
    from bnf.ui import server
    from bnf.ui.services import LazyModel, Services, Settings
    from bnf.ui.tabs import story

    class ScriptedServices(Services):
        def __init__(self, settings):
            super().__init__(settings)
            self.checker = LazyModel("Checker", ScriptedChecker)
            self.writer = self.writer if settings.writer else LazyModel("Writer", ScriptedWriter)
            self.models = [self.writer, self.checker]

    server.Services, server.discover_tabs = ScriptedServices, lambda: [story.TAB]
    server.serve(Settings(study=study, writer=os.environ.get("BNF_WRITER")), "127.0.0.1", int(port))


if __name__ == "__main__":
    main(*sys.argv[1:])
