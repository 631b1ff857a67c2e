"""The co-writer in a page, on a slow network whose requests a test can block."""

from playwright.sync_api import expect

LATENCY_MILLISECONDS = 150
REQUESTS = "**/component_server/"


class CoWriter:
    def __init__(self, page):
        self.page, self.root = page, page.locator("#co-writer")
        self.title = self.root.get_by_label("Your title")
        self.status, self.saving = self.root.get_by_role("status"), self.root.locator(".co-saving")
        self.questions = self.root.locator(".co-question")
        self.held, self.errors = [], []
        self._devtools = page.context.new_cdp_session(page)
        self._devtools.send("Network.enable")
        page.on("pageerror", lambda error: self.errors.append(error))

    def set_network(self, latency=LATENCY_MILLISECONDS, offline=False):
        conditions = {"latency": latency, "offline": offline, "downloadThroughput": -1, "uploadThroughput": -1}
        self._devtools.send("Network.emulateNetworkConditions", conditions)

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.get_button(name).click()

    def press_and_wait(self, name):
        """Press a button, and wait until the generation has ended."""
        self.press(name)
        self.wait_until_idle()

    def wait_until_idle(self):
        expect(self.get_button("Stop")).to_be_disabled()

    def get_item(self, number):
        return self.root.get_by_label(f"Storyline item {number}", exact=True)

    def get_sentence(self, number):
        return self.root.get_by_label(f"Sentence {number}", exact=True)

    def _read_values(self, part):
        return self.root.locator(f".co-{part} textarea").evaluate_all("fields => fields.map(field => field.value)")

    @property
    def items(self):
        return self._read_values("item")

    @property
    def sentences(self):
        return self._read_values("sentence")

    def type(self, field, text):
        """Type `text` key by key at the end of `field`."""
        field.focus()
        self.page.keyboard.press("Control+End")
        self.page.keyboard.type(text)

    def hold(self, name="sentence"):
        """From now on, requests of this kind wait for `release`."""

        def route(route):
            if route.request.post_data_json["data"]["name"] == name:
                self.held.append(route)
            else:
                route.fallback()

        self.page.route(REQUESTS, route)

    def wait_for_held_request(self):
        for _ in range(3000):
            if self.held:
                return self.held.pop(0)
            self.page.wait_for_timeout(20)
        raise AssertionError("The page sent no such request.")

    def release(self):
        """Let the oldest held request go, and wait until the page has had its answer."""
        route = self.wait_for_held_request()
        route.continue_()
        route.request.response().finished()
        self.page.evaluate("new Promise(resolve => setTimeout(resolve, 50))")

    def stop_holding(self):
        while self.held:
            self.held.pop().continue_()
        self.page.unroute(REQUESTS)
