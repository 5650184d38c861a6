"""Headless Chromium, and the steps that the playground's tests share."""

import json
import re
import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)

expect.set_options(timeout=60_000)


# Not for the whole session: while Playwright is open, this thread cannot run an event loop of its own.
@pytest.fixture(scope="module")
def tab():
    if CHROMIUM is None:
        pytest.skip("the playground's tests need chromium on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=["--disable-gpu", "--disable-quic"])
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def visit(tab):
    """Opens the page, which may not throw, break the security policy, or ask anything of another host."""
    faults, listeners = [], {}

    def visit(url):
        listeners["pageerror"] = lambda error: faults.append(error)
        listeners["console"] = lambda line: re.search("Security Policy|Trusted", line.text) and faults.append(line)
        listeners["request"] = lambda request: request.url.startswith(url) or faults.append(request)
        for event, listener in listeners.items():
            tab.on(event, listener)
        tab.set_viewport_size({"width": 1280, "height": 800})
        tab.goto(url)
        return tab

    yield visit
    tab.unroute_all()
    tab.evaluate("sessionStorage.clear()")
    tab.goto("about:blank")
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


def enter(page, kind, source, prompt="Is Tom a cat?"):
    page.get_by_role("radio", name=kind).check()
    page.fill("#source", source if isinstance(source, str) else json.dumps(source))
    page.fill("#prompt", prompt)


def run(page, status="Valid"):
    page.click("#run")
    return outcome(page, status)


def outcome(page, status="Valid"):
    expect(page.locator("#status")).not_to_have_text(re.compile("^(Running|Silent.*)?$"))
    assert re.fullmatch(status, page.text_content("#status")), page.locator(".error").all_text_contents()
    return page.text_content("#answer")


def texts(page, selector):
    return page.locator(selector).all_text_contents()
