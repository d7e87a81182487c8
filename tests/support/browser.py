"""Fixtures that open the pages in Chromium."""

import shutil
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright

_CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
_TIMEOUT_MS = 90_000
_COUNT_NONZERO_BYTES_JS = """canvas => canvas.getContext("2d")
    .getImageData(0, 0, canvas.width, canvas.height).data.filter((value) => value).length"""


@pytest.fixture(scope="module")
def browser():
    if not _CHROMIUM_PATH:
        pytest.skip("chromium is not installed")
    expect.set_options(timeout=_TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=_CHROMIUM_PATH, args=["--disable-quic"])


@pytest.fixture(params=[1280, 390], ids=["laptop", "phone"])
def page(request, browser):
    """A page that must raise no error, stay offline, fit its width and not interpret user text."""
    width_px = request.param
    page = browser.new_page(viewport={"width": width_px, "height": 800})
    page.set_default_timeout(_TIMEOUT_MS)
    errors, requested_hosts = [], set()
    page.on("pageerror", lambda error: errors.append(error))
    page.on("request", lambda request: requested_hosts.add(urlsplit(request.url).hostname))
    yield page
    assert errors == []
    assert requested_hosts <= {None, "127.0.0.1"}
    assert page.evaluate("window.hacked") is None
    assert page.locator("img").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width_px
    page.close()


def are_all_canvases_drawn(page):
    canvases = page.locator("canvas").all()
    return all(canvas.evaluate(_COUNT_NONZERO_BYTES_JS) > 500 for canvas in canvases)
