import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn.metrics import confusion_matrix
from support import CUES, SMALL, fitted, tickets

from textcnn import TextCNNClassifier, TextCNNRegressor
from textcnn.model import save_model
from textcnn.targets import Labels

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=OFFLINE)


@pytest.fixture(scope="module")
def write(textcnn, sheet, tmp_path_factory):
    def written(model, texts, labels, *options, name="model", **columns):
        folder = tmp_path_factory.mktemp("report")
        save_model(model, folder / name)
        data = sheet(folder / "rows.csv", text=texts, label=labels, **columns)
        textcnn("evaluate", folder / name, data, "--label", "label", "--report", folder / "report.html", *options)
        return folder / "report.html"

    return written


@pytest.fixture
def visit(browser):
    """Opens a report, which must load nothing but itself and log nothing."""
    page, events = browser.new_page(offline=True), []
    page.on("request", lambda request: request.url.endswith("/report.html") or events.append(request.url))
    page.on("console", events.append)

    def opened(path):
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert not events


@pytest.fixture(scope="module")
def large(write):
    """A report on 77 classes whose long names differ only at the end; and the texts, labels and predictions."""
    rng = np.random.default_rng(0)
    names = np.array([f"a_rather_long_label_without_any_spaces_환불_n{number:02}" for number in range(77)])
    truth = np.arange(1540) % 77
    cues = np.where(rng.random(1540) < 0.1, (truth + 38) % 77, truth)
    texts = [f"cue{cue} 배송 {'x' * rng.integers(1, 80)}" for cue in cues]
    classifier = TextCNNClassifier(**SMALL).fit(texts, names[truth])
    return write(classifier.model_, texts, names[truth]), texts, names[truth], classifier.predict(texts)


def test_markup_shows_as_typed(classifier, model_path, write, visit):
    odd = '"><img src=x>&amp;{{ 1 }}$x^$ 환불'
    text = f"</span><script>document.title = 1</script> {odd}"
    given = classifier.predict([text])[0]
    model = replace(classifier.model_, labels=Labels(tuple(odd if name == given else name for name in CUES)))
    true, other = (name for name in CUES if name != given)
    first, second = CUES[true][0], CUES[other][0]
    texts, labels = [text, text, second, "", first, f"my {second}"], [true, true, other, true, odd, odd]
    page = visit(write(model, texts, labels, "--by", odd, "--against", model_path, name=odd, **{odd: [odd] * 6}))
    assert page.title() == page.inner_text("h1") == f"{odd} on rows.csv"
    assert page.locator("script").count() == 0
    assert page.eval_on_selector_all("img", "all => all.map(image => image.naturalWidth > 0)") == [True] * 3
    mistakes = page.locator("#mistakes li > p:first-child").all_inner_texts()
    assert sorted(mistakes) == sorted([text, first, f"my {second}", "(no text)"]) and mistakes[-1] == "(no text)"
    assert second in page.locator("#mistakes li mark").all_inner_texts()
    assert page.locator("#pairs tr").nth(1).locator("td").all_inner_texts()[:4] == [true, odd, "2", "66.7%"]
    for table in ("#classes", "#slices", "#models"):
        assert odd in page.locator(f"{table} td").all_inner_texts()
    assert page.locator("#scores b").first.inner_text() == "16.7%"


def test_the_page_leads_with_the_option_to_type(classifier, write, visit):
    texts, labels = tickets(300, seed=1)
    page = visit(write(classifier.model_, texts, labels))
    level = float(re.search(r"^For 95% precision, predict with --min-confidence (\S+)\. ", page.inner_text(".lead"))[1])
    assert level <= classifier.predict_proba(texts).max(axis=1).min()
    assert page.locator(".lead").bounding_box()["y"] < page.locator("#scores").bounding_box()["y"]
    assert "Too few rows to tell, since it takes at least 500" in page.inner_text("#thresholds")
    assert page.locator("#scores small").all_inner_texts()[:2] == ["95% interval 98.7% to 100.0%"] * 2
    page = visit(write(classifier.model_, texts, labels, "--min-confidence", 0.2))
    assert page.inner_text(".lead").startswith("With --min-confidence 0.2, the model labels 100.0% of the rows (300)")


def test_every_row_is_accounted_for(classifier, write, visit):
    texts = ["refund", "my parcel", "no label", "parcel", "", "the courier"]
    page = visit(write(classifier.model_, texts, ["billing", "returns", "", "returns", "billing", "other"]))
    skipped, empty, unseen = page.locator("#notices li").all_inner_texts()
    assert "skipped" in skipped and skipped.endswith(": 1.") and empty == "Empty texts, which get no label: 1."
    assert unseen.endswith("counted as errors: returns (2 rows: 2, 4), other (row 6).")
    cells = {row.split("\t")[0]: row.split("\t")[1:] for row in page.locator("#classes tbody tr").all_inner_texts()}
    assert cells["returns"] == ["–", "0.0%", "0.0%", "2"] and cells["shipping"] == ["0.0%", "–", "–", "0"]
    assert "too few rows" in page.inner_text(".lead")


def test_each_weak_class_and_confused_pair_links_to_its_mistakes(large, visit):
    path, texts, labels, predicted = large
    page = visit(path)
    followed = """links => links.map(link => [
        [...link.closest("tr").querySelectorAll("bdi")].map(label => label.textContent),
        [...document.querySelectorAll(link.hash + " li")].map(item => [...item.children].map(part => part.innerText)),
    ])"""
    classes, pairs = (page.eval_on_selector_all(f"{table} a", followed) for table in ("#classes", "#pairs"))
    wrong = labels != predicted
    assert {label for (label,), _ in classes} == {*labels[wrong], *predicted[wrong]} and len(pairs) == 12
    for names, examples in classes + pairs:
        assert examples
        for text, note in examples:
            row = int(note.split()[1]) - 1
            both = [labels[row], predicted[row]]
            assert text == texts[row] and wrong[row] and (names == both or (len(names) == 1 and names[0] in both))
    page.locator("#classes a").first.click()
    expect(page.locator(":target li").first).to_be_in_viewport()


def test_the_matrix_can_be_read_on_laptops_and_phones(large, visit):
    path, _, labels, predicted = large
    page = visit(path)
    order = page.locator("#matrix th[scope=row] div").all_text_contents()
    assert order == page.locator("#matrix th[scope=col] div").all_text_contents() and sorted(order) == sorted({*labels})
    cells = page.eval_on_selector_all("#matrix tbody td", "all => all.map(cell => +cell.title.split(': ').pop())")
    assert cells == confusion_matrix(labels, predicted, labels=order).ravel().tolist()
    for width in (1366, 360):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
        page.evaluate("matrix.scrollIntoView(), matrix.scrollTo(1e4, 1e4)")
        for last in ("tbody td", "th[scope=row]", "th[scope=col]"):
            expect(page.locator(f"#matrix {last}").last).to_be_in_viewport(ratio=0.95)
        cut = "all => all.some(e => e.scrollWidth > e.clientWidth + 2 || e.scrollHeight > e.clientHeight + 2)"
        assert not page.eval_on_selector_all("#matrix th div", cut)


def test_all_of_it_is_printed_on_a4(large, visit, tmp_path):
    if not shutil.which("pdftotext"):
        pytest.skip("needs pdftotext on PATH")
    page = visit(large[0])
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    printed = subprocess.run(["pdftotext", "-raw", tmp_path / "report.pdf", "-"], capture_output=True, encoding="utf-8")
    pages = printed.stdout.split("\f")
    assert sum(bool(re.search(r"L ?abel P ?recision R ?ecall", each)) for each in pages) >= 2
    first, last = (
        next(n for n, text in enumerate(pages) if title in text) for title in ("Confusion matrix", "Most confident")
    )
    matrix = "".join("".join(pages[first:last]).split()) + "".join(pages[last].partition("Most confident")[0].split())
    parts = page.locator(".paper").count()
    assert parts > 1 and all(
        matrix.count(f"n{number:02}") > parts for number in range(77)
    )  # A row in each, and a column.
    page.emulate_media(media="print")
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 less the margins, so no shrinking was needed.
    assert page.evaluate("document.documentElement.scrollWidth") == 703


def test_dark_mode_is_followed_on_screen_but_not_on_paper(large, visit):
    page = visit(large[0])

    def brightness(selector, style):
        return np.mean(
            list(map(int, re.findall(r"\d+", page.eval_on_selector(selector, f"e => getComputedStyle(e).{style}"))))
        )

    for media, dark in (("screen", True), ("print", False)):
        page.emulate_media(media=media, color_scheme="dark")
        for selector in ("body", "#decision", "#matrix tbody th"):
            assert (brightness(selector, "backgroundColor") < 60) == dark
        assert all((brightness(selector, "color") > 150) == dark for selector in ("h1", "mark", ".note", "#classes a"))
        assert ("invert" in page.eval_on_selector("img", "e => getComputedStyle(e).filter")) == dark


def test_multi_label_mistakes_name_the_label_that_is_highlighted(multi_label_classifier, write, visit):
    texts = ["please refund my parcel", "my password is locked", "why is it today", "the courier"]
    page = visit(write(multi_label_classifier.model_, texts, ["billing,login", "login", "billing", "shipping,unseen"]))
    assert page.locator("#scores b").all_inner_texts()[:3] == ["25.0%", "50.0%", "60.0%"]
    notes = page.locator("#mistakes li .note").all_inner_texts()
    assert notes[0].startswith(
        "Row 1 · labelled billing, login · predicted billing, shipping · highlighted for shipping"
    )
    assert notes[1].startswith("Row 3 · labelled billing · predicted (none) · highlighted for billing")
    assert page.locator("#pairs tbody td").all_inner_texts()[:3] == ["login", "shipping", "1"]


def test_a_regression_report_plots_the_scores_and_quotes_the_largest_errors(write, visit):
    texts, labels = tickets()
    values = [list(CUES).index(label) for label in labels]
    regressor = TextCNNRegressor(**SMALL).fit(texts, values)
    texts[9], values[9] = "my refund", 7
    page = visit(write(regressor.model_, texts, values))
    assert f"is {abs(regressor.predict(texts) - values).mean():#.3g} away" in page.inner_text(".lead")
    assert page.get_by_alt_text("Predicted score against true score").evaluate("image => image.naturalWidth")
    assert page.locator("#mistakes li .note").first.inner_text().startswith("Row 10 · labelled 7 · predicted 0.")
    assert "95% interval" not in write(regressor.model_, texts[:1], values[:1]).read_text("utf-8")


@pytest.mark.parametrize("multi_label", [False, True])
def test_one_right_row_and_no_dev_rows(write, multi_label):
    page = write(fitted(multi_label, dev_fraction=0).model_, ["my refund"], ["billing"]).read_text("utf-8")
    assert "every row is right" in page and "20.7% to 100.0%" in page


def test_neither_many_rows_nor_long_texts_make_the_page_large(classifier, write):
    texts, labels = tickets(1000)
    long = "the " * 20_000 + "refund invoice" + " it" * 20_000
    page = write(classifier.model_, [long, *texts * 100], ["login", *labels * 100]).read_text("utf-8")
    assert len(page) < 300_000 and ">invoice</mark>" in page and "100,001 rows" in page
