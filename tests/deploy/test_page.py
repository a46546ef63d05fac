"""The server's page, in a real browser."""

import io
import os
import shutil
import signal
import subprocess
import time
from contextlib import contextmanager
from dataclasses import replace

import httpx
import matplotlib.image
import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from support import SMALL

from textcnn import TextCNNClassifier
from textcnn.deploy.server.messages import MAX_TEXT_CHARACTERS
from textcnn.model import save_model
from textcnn.targets import Labels

CHROMIUM, NGINX = shutil.which("chromium"), shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin")
MARKUP = "<img src=x onerror=alert(1)>"
LONG_NAMES = [f"balance_not_updated_after_cheque_or_cash_deposit_{number}" for number in range(12)]
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    named = "--host-resolver-rules=MAP tickets.example.com 127.0.0.1"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=CHROMIUM, args=[*quiet, named, "--no-proxy-server", "--disable-gpu", "--no-first-run"]
        )


@pytest.fixture
def visit(browser):
    """Opens a server's page or an address, and types a text. No script of the page may fail."""
    errors, pages = [], []

    def open_page(where, text=None, **options):
        pages.append(page := browser.new_page(**options))
        page.on("pageerror", errors.append)
        page.goto(where if isinstance(where, str) else str(where.client.base_url))
        if text:
            type_in(page, text)
        return page

    yield open_page
    for page in pages:
        page.close()
    assert not errors


@pytest.fixture(scope="module")
def many_labels(serving, tmp_path_factory):
    """Twelve long names, and a model that reads only 6 tokens."""
    texts = [f"{word} cue{chr(97 + number)}" for number in range(12) for word in ("my", "the", "a", "please") * 3]
    path = tmp_path_factory.mktemp("many") / "bank_intents.textcnn"
    TextCNNClassifier(**SMALL, max_length=6).fit(texts, np.repeat(LONG_NAMES, 12)).save(path)
    with serving(path) as server:
        yield server


def type_in(page, text):
    page.get_by_label("Text", exact=True).fill(text)


def test_typing_updates_the_decision_and_its_phrases(visit, server, classifier):
    page, requested = visit(server), []
    page.on("request", lambda request: requested.append(request.url))
    page.reload()
    expect(page.get_by_role("heading", level=1)).to_have_text("tickets.textcnn")
    for text, cue in (("😀😀 please refund my order", "refund"), ("the 배송 is still not", "배송")):
        type_in(page, text)
        expect(page.locator("#phrases")).to_have_text(text)
        label, confidence = classifier.predict([text])[0], float(classifier.predict_proba([text]).max())
        shown = ">99.9%" if confidence >= 0.9995 else f"{confidence:.1%}"
        expect(page.locator("#decision")).to_have_text(f"The label is {label}, with {shown} confidence.")
        marks = page.locator("mark").all()
        assert max(marks, key=lambda mark: float(mark.get_attribute("title"))).text_content() in cue
    type_in(page, "")
    expect(page.locator("#result")).to_be_hidden()
    assert all(url.startswith(str(server.client.base_url)) for url in requested)


def test_any_label_can_be_picked_and_keeps_the_keyboards_focus(visit, many_labels):
    page = visit(many_labels, "my cuea")
    expect(page.get_by_role("button")).to_have_count(8)
    third = page.get_by_role("button").nth(2)
    third.press("Enter")
    expect(page.locator("#explained")).to_contain_text(f"Why not “{third.locator('span').text_content()}”")
    expect(third).to_be_focused()
    unlisted = min(set(LONG_NAMES) - set(page.locator("#labels span").all_text_contents()))
    page.get_by_label("Explain any label").select_option(unlisted)
    expect(page.locator("#explained")).to_contain_text(f"Why not “{unlisted}”")


def test_a_cut_and_a_long_paste_are_explained(visit, many_labels):
    page = visit(many_labels, "😀 my my the a please and then the rest")
    expect(page.locator("#truncated")).to_contain_text("first 6 tokens")
    assert page.locator("#phrases s").text_content().endswith("and then the rest")
    assert "my my" not in page.locator("#phrases s").text_content()
    type_in(page, "my cuea")
    expect(page.locator("#truncated")).to_be_hidden()
    type_in(page, "word " * (MAX_TEXT_CHARACTERS // 5 + 1))
    expect(page.get_by_role("alert")).to_contain_text("100,005 characters, and the server takes 100,000")


LINES_OF_EACH_WORD = """name => {
  const lines = [];
  for (const node of [...name.childNodes].filter((node) => node.data)) {
    const range = new Range();
    range.selectNode(node);
    lines.push(range.getClientRects().length);
  }
  return lines;
}"""


def test_on_a_phone_names_wrap_between_words_and_the_highlight_is_on_screen(visit, many_labels):
    page = visit(many_labels, "my cuea", viewport={"width": 390, "height": 664})
    expect(page.locator("mark").last).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    name = page.locator("#labels span").first
    assert name.bounding_box()["height"] > 30 and set(name.evaluate(LINES_OF_EACH_WORD)) == {1}
    page.get_by_role("button").last.click()
    expect(page.locator("#explained")).to_contain_text("Why not")
    expect(page.locator("mark").last).to_be_in_viewport()


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_words_and_their_marks_show_under_forced_colours(visit, server, scheme):
    page = visit(server, "please refund my order", forced_colors="active", color_scheme=scheme, device_scale_factor=3)
    mark = page.locator("mark", has_text="refund")
    brightness = matplotlib.image.imread(io.BytesIO(mark.screenshot()))[..., :3].mean(axis=2)
    letters = brightness[len(brightness) // 3 : 2 * len(brightness) // 3]
    assert letters.max() - letters.min() > 0.8
    expect(mark).to_have_css("text-decoration-line", "underline")


def test_a_multi_label_model_says_when_no_label_applies(visit, serving, multi_label_classifier, tmp_path):
    save_model(replace(multi_label_classifier.model_, labels=Labels((0, 25, 9), "lists")), tmp_path / "model")
    with serving(tmp_path / "model") as server:
        page = visit(server, "my refund is about the password")
        expect(page.locator("#decision")).to_have_text("The labels are 0, 25.")
        type_in(page, "please help today")
        expect(page.locator("#decision")).to_contain_text("No label applies.")
        expect(page.locator("#explanation")).to_be_hidden()
        expect(page.get_by_role("button", pressed=True)).to_have_count(0)
        page.get_by_label("Explain any label").select_option("0")
        expect(page.locator("#explained")).to_contain_text("Why not “0”")


def test_a_regression_model_shows_its_score_and_what_moves_it(visit, serving, regressor, tmp_path):
    regressor.save(tmp_path / "model")
    with serving(tmp_path / "model") as server:
        page = visit(server, "please refund my order")
        score = regressor.predict(["please refund my order"])[0]
        expect(page.locator("#decision")).to_have_text(f"The score is {score:.3g}.")
        expect(page.locator("mark", has_text="refund")).to_have_class("towards")
        expect(page.locator("#legend")).to_contain_text("raises the score")
        expect(page.locator("#choices")).to_be_hidden()


@pytest.mark.skipif(os.name == "nt", reason="pauses a process")
def test_a_paused_server_shows_as_busy_then_times_out_and_the_page_recovers(visit, server):
    page = visit(server, "refund")
    expect(page.locator("#decision")).to_contain_text("billing")
    page.evaluate("const real = AbortSignal.timeout; AbortSignal.timeout = (ms) => real.call(AbortSignal, ms / 4); 0")
    server.process.send_signal(signal.SIGSTOP)
    try:
        type_in(page, "parcel")
        expect(page.get_by_role("status")).to_have_text("Waiting for the server…")
        expect(page.locator("#result")).to_have_attribute("aria-busy", "true")
        expect(page.get_by_role("alert")).to_contain_text("did not answer within")
        expect(page.locator("#result")).to_be_hidden()
    finally:
        server.process.send_signal(signal.SIGCONT)
    expect(page.locator("#decision")).to_contain_text("shipping")
    expect(page.get_by_role("alert")).to_have_text("")


def test_each_fault_of_a_token_has_its_message_and_markup_stays_text(visit, serving, classifier, tmp_path):
    save_model(replace(classifier.model_, labels=Labels((MARKUP, "login", "shipping"))), tmp_path / "model")
    with serving(tmp_path / "model", env=os.environ | {"TEXTCNN_TOKEN": "sesame"}) as server:
        page = visit(server, f"refund {MARKUP}")
        for token, message in (
            ("", "Enter this server's token"),
            ("open", "is wrong"),
            ("참깨", "keyboard's language"),
        ):
            page.get_by_label("Token").fill(token)
            expect(page.get_by_role("alert")).to_contain_text(message)
        page.get_by_label("Token").fill("sesame ")
        expect(page.locator("#phrases")).to_have_text(f"refund {MARKUP}")
        expect(page.locator("#labels")).to_contain_text(MARKUP)
        assert page.locator("img").count() == 0
    type_in(page, "parcel")
    expect(page.get_by_role("alert")).to_contain_text("The server does not answer.")


@contextmanager
def nginx(folder, port, location):
    temporary = "".join(f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi"))
    (folder / "nginx.conf").write_text(
        f"daemon off; master_process off; pid {folder}/pid; events {{}}\n"
        f"http {{ access_log off; {temporary} server {{ listen 127.0.0.1:{port}; {location} }} }}"
    )
    with subprocess.Popen([NGINX, "-c", folder / "nginx.conf", "-e", folder / "log"]) as process:
        try:
            while not (folder / "pid").exists():
                assert process.poll() is None, (folder / "log").read_text()
                time.sleep(0.02)
            yield
        finally:
            process.terminate()


@pytest.mark.skipif(not NGINX, reason="nginx is not installed")
def test_behind_the_documented_nginx_the_page_outlives_a_restart(
    visit, serving, model_path, examples, free_port, tmp_path
):
    inner, outer, allowed = free_port(), free_port(), ("--allow-host", "tickets.example.com")
    with nginx(tmp_path, outer, examples("server.md", "nginx")[0].replace("8000", str(inner))):
        with serving(model_path, *allowed, port=inner):
            page = visit(f"http://tickets.example.com:{outer}/tickets", "refund")
            expect(page.locator("#decision")).to_contain_text("billing")
            other = httpx.get(f"http://127.0.0.1:{outer}/tickets/", headers={"Host": "example.org"}, trust_env=False)
            assert other.status_code == 400
        type_in(page, "parcel")
        expect(page.get_by_role("alert")).to_contain_text("The proxy cannot reach the server")
        with serving(model_path, *allowed, port=inner):
            expect(page.locator("#decision")).to_contain_text("shipping")
