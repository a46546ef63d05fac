import shutil
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from sklearn import metrics as reference
from support import fitted, tickets

from textcnn import TextCNNClassifier
from textcnn.evaluation.metrics import evaluate
from textcnn.evaluation.report.outcomes import Outcomes, confusion_matrix, share_interval
from textcnn.evaluation.report.page import write_report
from textcnn.heads import Decisions
from textcnn.targets import Labels, as_targets
from textcnn.text.strings import as_texts

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture
def write(tmp_path):
    def written(model, texts, labels, title="report"):
        targets, decisions = as_targets(labels, model.labels), model.decide(texts)
        write_report(
            path := tmp_path / "report.html",
            title,
            model,
            as_texts(texts),
            targets,
            decisions,
            evaluate(decisions, targets),
        )
        return path

    return written


@pytest.fixture
def visit(browser, write):
    """Opens a report, which must load nothing but itself and log nothing."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.endswith("/report.html") or events.append(request.url))
    page.on("console", events.append)

    def opened(*arguments):
        page.goto(write(*arguments).as_uri())
        return page

    yield opened
    page.close()
    assert not events


def test_intervals_agree_with_a_bootstrap_of_the_rows():
    rng = np.random.default_rng(0)
    truth = rng.choice(3, 300, p=[0.6, 0.3, 0.1])
    predicted = np.where(rng.random(300) < 0.3, rng.integers(3, size=300), truth)
    outcomes = Outcomes.of(Decisions(predicted[:, None], np.ones((300, 1)), np.ones(300, bool)), as_targets(truth))
    draws = [
        reference.f1_score(truth[rows], predicted[rows], average="macro") for rows in rng.integers(300, size=(400, 300))
    ]
    assert outcomes.f1_intervals()["macro_f1"] == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.015)
    assert confusion_matrix(outcomes, 100)[1].tolist() == reference.confusion_matrix(truth, predicted).tolist()
    assert share_interval(np.arange(263) < 81) == pytest.approx((0.2553, 0.3662), abs=1e-4)  # Newcombe, 1998.


def test_markup_shows_as_typed(classifier, visit):
    odd = '"><img src=x>&amp;{{ 1 }}$x^$ 환불'
    text = f"</span><script>document.title = 1</script> refund  {odd}"
    model = replace(classifier.model_, labels=Labels((odd, "login", "shipping")))
    page = visit(model, [text, text, "parcel", "", "locked"], ["login", "login", "shipping", "unseen", odd], odd)
    assert page.title() == page.inner_text("h1") == odd
    assert page.locator("script").count() == 0
    assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True] * 3
    mistakes = page.locator("#mistakes li > p:first-child").all_inner_texts()
    assert sorted(mistakes) == sorted([text, "locked", "(no text)"]) and mistakes[-1] == "(no text)"
    assert "refund" in page.locator("#mistakes li mark").all_inner_texts()
    assert page.locator("#pairs tr").nth(1).locator("td").all_inner_texts() == ["login", odd, "2", "100.0%"]
    assert odd in page.locator("#classes td").all_inner_texts()
    assert page.locator("#scores b").first.inner_text() == "20.0%"


def test_77_classes_stay_readable_on_laptops_and_phones(visit):
    rng = np.random.default_rng(0)
    names = np.array([f"a_rather_long_label_without_any_spaces_환불_{number}" for number in range(77)])
    truth = np.arange(1540) % 77
    texts = [
        f"cue{cue} 배송이 안 와요 {'x' * 80}" for cue in np.where(rng.random(1540) < 0.1, (truth + 38) % 77, truth)
    ]
    model = (
        TextCNNClassifier(variant="rand", embedding_dim=16, num_filters=12, random_state=0)
        .fit(texts, names[truth])
        .model_
    )
    page = visit(model, texts, names[truth])
    order = page.locator("#matrix th[scope=row]").all_text_contents()
    assert order == page.locator("#matrix th[scope=col]").all_text_contents() and sorted(order) == sorted(names)
    cells = page.eval_on_selector_all("#matrix tbody td", "all => all.map(cell => +cell.title.split(': ').pop())")
    assert cells == reference.confusion_matrix(names[truth], model.predict(texts), labels=order).ravel().tolist()
    for width in (1366, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        assert page.locator("#matrix tbody td").first.bounding_box()["width"] >= 13
        assert (page.locator("#matrix").bounding_box()["width"] < width) == (width == 1366)


def test_several_labels_a_text(multi_label_classifier, visit):
    texts = ["please refund my parcel", "my password is locked", "why is it today", "the courier"]
    labels = [["billing", "login"], ["login"], ["billing"], ["shipping", "unseen"]]
    page = visit(multi_label_classifier.model_, texts, labels)
    assert page.locator("#scores b").all_inner_texts()[:3] == ["25.0%", "50.0%", "60.0%"]
    notes = page.locator("#mistakes li .note").all_inner_texts()
    assert notes[0].startswith("Labelled billing, login · predicted billing, shipping · highlighted for shipping")
    assert notes[1].startswith("Labelled billing · predicted none · highlighted for billing")
    assert page.locator("#pairs td").all_inner_texts()[:3] == ["login", "shipping", "1"]


@pytest.mark.parametrize("multi_label", [False, True])
def test_one_right_row_and_no_dev_rows(write, multi_label):
    model = fitted(multi_label, dev_fraction=0).model_
    page = write(model, ["my refund"], [["billing"] if multi_label else "billing"]).read_text("utf-8")
    assert "every row is right" in page and "20.7% to 100.0%" in page


def test_neither_many_rows_nor_long_texts_make_the_page_large(classifier, write):
    texts, labels = tickets(1000)
    long = "the " * 20_000 + "refund invoice" + " it" * 20_000
    page = write(classifier.model_, [long, *texts * 100], ["login", *labels * 100]).read_text("utf-8")
    assert len(page) < 300_000 and ">invoice</mark>" in page and "100,001 rows" in page
