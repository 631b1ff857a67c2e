"""Chromium for the tests. `python -m tests.browser`, which `make test` runs, installs one if none starts."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

from playwright.sync_api import Error, sync_playwright

PLAYWRIGHT_INSTALL = [sys.executable, "-m", "playwright", "install", "--only-shell", "chromium"]
SYSTEM_INSTALLS = {
    "apt-get": [
        ["apt-get", "update", "-qq"],
        ["apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium", "fonts-dejavu-core"],
    ],
    "dnf": [["dnf", "install", "-y", "chromium"]],
}


def _launch_first_available(playwright):
    """Launch the browser in BNF_CHROMIUM if that is set, and otherwise the system's or Playwright's."""
    configured_path = os.environ.get("BNF_CHROMIUM")
    installed = filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome")))
    for path in [configured_path] if configured_path else [*installed, None]:
        try:
            return playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        except Error as error:
            failure = error
    raise failure


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        browser = _launch_first_available(playwright)
        yield browser
        browser.close()


def can_launch():
    try:
        with launch_chromium():
            return True
    except Error:
        return False


def list_install_plans(*, root):
    """Return the plans for installing a browser, each a list of commands. Those that need sudo come last."""
    system = next((commands for manager, commands in SYSTEM_INSTALLS.items() if shutil.which(manager)), [])
    if root:
        return [system, [[*PLAYWRIGHT_INSTALL, "--with-deps"]]]
    with_sudo = [["sudo", *command] for command in system] if shutil.which("sudo") else []
    return [[PLAYWRIGHT_INSTALL], with_sudo, [[*PLAYWRIGHT_INSTALL, "--with-deps"]]]


def install_browser(plans):
    """Run each plan in order until a browser launches, and return whether one does."""
    if can_launch():
        return True
    for commands in filter(None, plans):
        for command in commands:
            print("No browser starts, so running:", *command, flush=True)
            subprocess.run(command, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=False)
        if can_launch():
            return True
    return False


if __name__ == "__main__":
    if os.environ.get("BNF_CHROMIUM") and not can_launch():
        sys.exit("The browser in BNF_CHROMIUM does not start.")
    if not install_browser(list_install_plans(root=hasattr(os, "geteuid") and os.geteuid() == 0)):
        sys.exit("No browser could be installed. Install Chromium or Chrome, and name it in BNF_CHROMIUM.")
