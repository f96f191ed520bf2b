"""Debian's Chromium through Playwright, with a note of every error and request that a page makes.

with browser.chromium() as chromium, browser.visit(chromium, path.as_uri()) as visit:
    visit.page.wait_for_selector("h1")
assert visit.errors == []
"""

from contextlib import contextmanager
from dataclasses import dataclass, field

from playwright.sync_api import Page, sync_playwright

from support import components

# Chromium itself must reach nothing but this machine, whatever a page asks for.
_LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost"
_PATIENCE_MS = 90_000


@dataclass
class Visit:
    page: Page
    errors: list = field(default_factory=list)
    """Console errors (a refusal by the page's security policy is one), uncaught exceptions and dialogs."""
    requests: list = field(default_factory=list)
    """The address of every request, the page's own first."""


@contextmanager
def chromium():
    path = components.program("chromium")
    with sync_playwright() as playwright:
        launched = playwright.chromium.launch(executable_path=path, args=[_LOOPBACK_ONLY, "--no-proxy-server"])
        try:
            yield launched
        finally:
            launched.close()


@contextmanager
def visit(launched, url, width=1280, height=800, **options):
    """`options` go to Playwright's `new_context`: `http_credentials`, `device_scale_factor` and so on."""
    with launched.new_context(viewport={"width": width, "height": height}, **options) as context:
        context.set_default_timeout(_PATIENCE_MS)
        seen = Visit(context.new_page())

        def on_dialog(dialog):
            seen.errors.append(f"dialog: {dialog.message}")
            dialog.dismiss()

        seen.page.on("console", lambda message: seen.errors.append(message.text) if message.type == "error" else None)
        seen.page.on("pageerror", lambda error: seen.errors.append(str(error)))
        seen.page.on("dialog", on_dialog)
        seen.page.on("request", lambda request: seen.requests.append(request.url))
        seen.page.goto(url)
        yield seen
