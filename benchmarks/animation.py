"""Records the README's animation from the real app, and writes it to assets/."""

import argparse
import io
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image
from playwright.sync_api import Page

from tests.browser import launch_chromium
from tests.servers import serve_app
from tests.visitors import Visitor

ASSETS = Path(__file__).parents[1] / "assets"
VIEWPORT = {"width": 1100, "height": 850}
TYPED_TITLE = "The last peace of cake"
KEYS_PER_FRAME = 2
TYPING_MILLISECONDS = 200
READING_MILLISECONDS = 3500
TIMEOUT_MILLISECONDS = 300_000
MAX_BYTES = 1_500_000
"""So that the README opens quickly."""


class Recording:
    """Screenshots of a page, each with the time for which it is shown."""

    def __init__(self, page: Page) -> None:
        self.page = page
        self.frames: list[Image.Image] = []
        self.durations: list[int] = []

    def capture_frame(self, milliseconds: int) -> None:
        """Add a screenshot that is shown for `milliseconds`."""
        frame = Image.open(io.BytesIO(self.page.screenshot(animations="disabled"))).convert("RGB")
        self.frames.append(frame)
        self.durations.append(milliseconds)

    def save(self, path: Path) -> None:
        """Save the frames as a looping GIF."""
        first, *others = [frame.quantize(method=Image.Quantize.MEDIANCUT) for frame in self.frames]
        first.save(path, save_all=True, append_images=others, duration=self.durations, loop=0)


def wait_for_result(page: Page, text: str = "") -> None:
    """Wait until the visible tab has a finished result that contains `text`."""
    page.locator('.result[aria-busy="false"]:has([data-record]):visible', has_text=text).first.wait_for()
    page.wait_for_function("[...document.images].every(image => image.complete || image.loading === 'lazy')")


def show_tab(page: Page, label: str) -> None:
    """Open a tab, and wait for its example."""
    page.get_by_role("tab", name=label, exact=True).click()
    page.mouse.move(0, 0)
    page.wait_for_function("label => document.querySelector('#tabs .selected').innerText === label", arg=label)
    wait_for_result(page)


def type_title(recording: Recording) -> None:
    """Type `TYPED_TITLE`, with a frame for each intermediate check."""
    field = recording.page.get_by_label("Title to check")
    for length in range(KEYS_PER_FRAME, len(TYPED_TITLE) + KEYS_PER_FRAME, KEYS_PER_FRAME):
        field.fill(TYPED_TITLE[:length])
        wait_for_result(recording.page, TYPED_TITLE[:length].strip())
        recording.capture_frame(TYPING_MILLISECONDS)
    recording.capture_frame(READING_MILLISECONDS)


def record_tour(url: str, output_directory: Path) -> None:
    """Record the Title tab in use, and then the example of each other tab."""
    with launch_chromium() as browser:
        page = browser.new_page(viewport=VIEWPORT)
        page.set_default_timeout(TIMEOUT_MILLISECONDS)
        page.goto(url)
        page.locator("#header").wait_for()
        page.locator("#loading").wait_for(state="hidden")
        wait_for_result(page)
        recording = Recording(page)
        recording.capture_frame(READING_MILLISECONDS)
        type_title(recording)
        for label in ("Story", "Image", "Inconsistency search"):
            show_tab(page, label)
            recording.capture_frame(READING_MILLISECONDS)
    animation = output_directory / "tour.gif"
    recording.save(animation)
    size = animation.stat().st_size
    print(f"{animation}: {size:,} bytes")
    assert size <= MAX_BYTES, "The animation is too large."


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=ASSETS)
    out = parser.parse_args().out
    with TemporaryDirectory() as data_directory, serve_app(Path(data_directory)) as app:
        Visitor(app.url).wait_until_loaded()
        record_tour(app.url, out)
