"""Simulated participants of a running study: one kind in Chromium, and one that sends the page's requests itself."""

import json
import re

from playwright.sync_api import expect

from bnf.story.manuscript import Line, Passage
from bnf.study.design import DEFAULT
from bnf.study.records import STEPS
from tests.ui.cowriting import CoWriter
from tests.visitors import Visitor

PHONE = {"viewport": {"width": 375, "height": 667}, "is_mobile": True, "has_touch": True}
PROMPTS = {"The mirrror": "The mirror", "The winndow": "The window", "The glimmmer": "The glimmer"}
"""For each, the first suggestion of the scripted checker and of the spell checker is the intended word."""
TIMEOUT_MILLISECONDS = 120_000
RESUME_CODE = re.compile(r"\w{4}-\w{4}-\w{4}")


def write_small_study(path):
    """The default study, with one story for each condition and two pairs for each writer."""
    text = DEFAULT.read_text().split("[[prompts]]")[0]
    text = text.replace("stories_per_condition = 3", "stories_per_condition = 1").replace("pairs = 4", "pairs = 2")
    text = text.replace('contact = ""', 'contact = "lab@example.org"')
    for title, intended in PROMPTS.items():
        text += f'[[prompts]]\ntask = "Write about something in a house."\ntitle = "{title}"\nintended = "{intended}"\n'
    path.write_text(text)
    return path


def choose_rating(title):
    """Simulated participants like a story whose title was corrected."""
    return 3 if title in PROMPTS else 6


class BrowserParticipant(CoWriter):
    """A tab with the study in it."""

    def __init__(self, context, link):
        super().__init__(context.new_page())
        self.heading = self.page.locator("#study-heading")
        self.page.set_default_timeout(TIMEOUT_MILLISECONDS)
        self.page.goto(link)

    def expect_heading(self, text):
        expect(self.heading).to_contain_text(text)

    def begin(self):
        """Consent and start. Returns the resume code."""
        self.press("I agree to take part")
        self.expect_heading("Your resume code is")
        code = RESUME_CODE.search(self.heading.inner_text())[0]
        self.press("Start")
        self.expect_heading("Story 1 of")
        return code

    def expand_section(self, name):
        self.page.get_by_role("button", name=name).click()

    def resume(self, code):
        self.page.get_by_label("Resume code", exact=True).fill(code)
        self.press("Go on")

    def write(self, number):
        self.expect_heading(f"Story {number} of")
        expect(self.get_sentence(1)).to_have_count(0)
        self.press_and_wait("Write the rest")
        if self.questions.count():
            self.questions.get_by_role("button").first.click()
        expect(self.status).to_contain_text("The story is complete")

    def submit_and_rate(self):
        score = choose_rating(self.title.input_value())
        self.press("This story is finished")
        expect(self.page.locator("#rating-match")).to_be_visible()
        for question in self.page.locator("#study-ratings fieldset:visible").all():
            answer = 2 if question.get_attribute("id") == "rating-attention" else score
            question.get_by_role("radio", name=str(answer)).check()
        self.get_button("Continue").click()

    def finish(self):
        """From the preference to the end. Returns the completion code."""
        self.page.get_by_role("radio", name="Assistant A").check()
        self.press("Continue")
        self.expect_heading(re.compile("Pair 1 of|Last questions"))
        pairs = re.search(r"Pair 1 of (\d+)", self.heading.inner_text())
        for number in range(1, int(pairs[1]) + 1 if pairs else 0):
            self.expect_heading(f"Pair {number} of")
            self.page.get_by_role("radio", name="Both equally").check()
            self.press("Continue")
        self.page.get_by_label("What do you think this study is about?").fill("Typos?")
        self.page.get_by_role("radio", name="25 to 34").check()
        self.press("Continue")
        self.press("Keep my answers and finish")
        self.expect_heading("completion code is")
        return re.search(r"completion code is (\w+)", self.heading.inner_text())[1]


class HttpParticipant(Visitor):
    """A tab without a browser. `storage` is the browser's storage, which a second tab may share."""

    def __init__(self, url, query, storage=None):
        super().__init__(url)
        self.query, self.storage = query, {} if storage is None else storage
        self.ticket = self.heading = self.stage = self.task = None
        self.load()

    def load(self):
        self.send("arrive", ticket=json.dumps({"query": self.query, "stored": self.storage or None}))

    def send(self, event, *values, ticket=None):
        """Send one of the page's events, and update the participant's state from its outputs."""
        values = self.call(f"study_{event}", ticket or self.ticket, *values)
        page = dict(zip(self.outputs[f"study_{event}"], values, strict=True))
        self.ticket, self.heading, self.task = (
            page[self.components[name]] for name in ("study-ticket", "study-heading", "co-writer")
        )
        shown = json.loads(page[self.components["study-shown"]])
        self.storage.update(secret=shown["secret"], owner=shown["owner"])
        stages = [name for name in STEPS if page[self.components[f"study-{name}"]]["visible"]]
        self.stage = stages[0] if stages else None

    def ask(self, name, **request):
        return self.call_co_writer(name, context=self.ticket, **request)

    def write_story(self):
        """Take the first suggestion, have a storyline and a sentence written, and type the rest."""
        draft, events = self.task["draft"], []
        for doubt in self.ask("check", text=draft["title"]["text"])["doubts"]:
            fix = {"field": "title", "word": doubt["text"], "fix": doubt["suggestions"][0]}
            events.append({"name": "check_shown", "details": {"field": "title", "text": draft["title"]["text"]}})
            events.append({"name": "suggestion_accepted", "details": fix})
            draft["title"]["text"] = draft["title"]["text"].replace(fix["word"], fix["fix"])
        items = self.ask("plan", action="plan", draft=draft, retry_count=0)["items"]
        typed = Passage(text=f"It was {draft['title']['text']}.")
        draft["lines"] = [Line(id=str(index), sentence=typed).model_dump() for index in range(len(items))]
        sentence = self.ask("sentence", action="rewrite", draft=draft, retry_count=0, line_index=0)["sentence"]
        draft["lines"][0]["sentence"] = {"text": sentence, "generated": sentence}
        version = self.ask("save", base=self.task["version"], draft=draft, events=events)["version"]
        return {"base": version, "draft": draft}

    def build_answer(self):
        """The current stage's answer, keyed by input name."""
        cards = re.findall(r"<h4[^>]*>(.*?)</h4><p[^>]*>(.*?)</p>", self.heading, re.DOTALL)
        match self.stage:
            case "story":
                return self.write_story()
            case "ratings":
                score = choose_rating(cards[0][0])
                return dict.fromkeys(("match", "coherence", "control", "trust"), str(score)) | {"attention": "2"}
            case "preference":
                return {"choice": "Assistant A", "comment": f"A comment from {self.query}"}
            case "pair":
                corrected = [label for label, story in cards if not any(title in story for title in PROMPTS)]
                return {"verdict": corrected[0] if len(corrected) == 1 else "Both equally"}
            case "questionnaire":
                return {"demographic_age": "18 to 24", "demographic_english": "Yes"}
        return None

    def advance(self, until_step=999):
        while self.stage and int(self.ticket.split()[0]) < until_step:
            answer = self.build_answer()
            self.send(self.stage, answer and json.dumps(answer))

    def get_completion_code(self):
        """None while the store has not caught up."""
        self.send("refresh")
        shown = re.search(r"completion code is (\w+)", self.heading)
        return shown and shown[1]
