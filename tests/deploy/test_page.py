import os
import shutil
from dataclasses import replace

import pytest
from playwright.sync_api import expect, sync_playwright

from textcnn.model import save_model
from textcnn.targets import Labels

CHROMIUM = shutil.which("chromium")
MARKUP = "<img src=x onerror=alert(1)>"
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=[*quiet, "--disable-gpu", "--no-first-run"])


def test_typing_updates_probabilities_and_phrases(browser, server, classifier):
    page, requested, errors = browser.new_page(), [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", errors.append)
    page.goto(str(server.client.base_url))
    for text, cue in (("😀😀 please refund my order", "refund"), ("the 배송 is still not", "배송")):
        page.get_by_label("Text").fill(text)
        expect(page.locator("#phrases")).to_have_text(text)
        label, confidence = classifier.predict([text])[0], float(classifier.predict_proba([text]).max())
        expect(page.get_by_role("button").first).to_have_text(f"{label}{confidence:.1%}")
        marks = page.locator("mark").all()
        assert max(marks, key=lambda mark: float(mark.get_attribute("title"))).text_content() in cue

    page.get_by_role("button", name="login").click()
    expect(page.locator("#explained")).to_have_text("login")
    page.get_by_label("Text").fill("")
    expect(page.locator("#result")).to_be_hidden()
    assert not errors and all(url.startswith(str(server.client.base_url)) for url in requested)


def test_the_page_asks_for_the_token_and_shows_markup_as_text(browser, serving, classifier, tmp_path):
    save_model(replace(classifier.model_, labels=Labels((MARKUP, "login", "shipping"))), tmp_path / "model")
    with serving(tmp_path / "model", env=os.environ | {"TEXTCNN_TOKEN": "sesame"}) as server:
        page = browser.new_page()
        page.goto(str(server.client.base_url))
        page.get_by_label("Text").fill(f"refund {MARKUP}")
        expect(page.get_by_role("alert")).to_contain_text("token")
        page.get_by_label("Token").fill("sesame")
        expect(page.locator("#phrases")).to_have_text(f"refund {MARKUP}")
        expect(page.locator("#labels")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
    page.get_by_label("Text").fill("parcel")
    expect(page.get_by_role("alert")).to_have_text("The server does not answer.")
