import json
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import product

import numpy as np
import onnx
import onnxruntime
import pytest
from support import FILLER, SMALL, fitted, textcnn, tickets, with_positive_biases
from tokenizers import Tokenizer

from textcnn import TextCNNError, TextCNNRegressor
from textcnn.deploy import onnx_graph
from textcnn.deploy.onnx_export import FILES, export_onnx
from textcnn.heads import Sigmoid, Softmax
from textcnn.heads.base import ALL_FAMILIAR
from textcnn.model import load_model
from textcnn.model.file import fingerprint
from textcnn.model.quantization import quantized
from textcnn.settings import ACTIVATIONS, PADDINGS, VARIANTS

TEXTS = tickets(30, seed=1)[0]
MIXED = ["", "refund", "the parcel", " \n", "Zzz 😀 [PAD]", "환불 please", " ".join(TEXTS * 8), *TEXTS[:6]]
BATCHES = [[""], ["", ""], ["refund"], ["my invoice", "a"], TEXTS, MIXED]


def exported(model, folder, output="probabilities"):
    """A function from texts to probabilities, which uses only the folder."""
    export_onnx(model, folder)
    onnx.checker.check_model(folder / "model.onnx", full_check=True)
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def run(texts, **padding):
        if padding:
            tokenizer.enable_padding(**padding)
        batch = tokenizer.encode_batch(texts)
        ids, mask = (np.array([getattr(text, name) for text in batch], np.int64) for name in ("ids", "attention_mask"))
        return session.run([output], {"input_ids": ids, "attention_mask": mask})[0]

    return run


def assert_same(model, folder):
    run = exported(model, folder)
    for texts in BATCHES:
        np.testing.assert_allclose(run(texts), model.probabilities(texts), atol=1e-3)
    np.testing.assert_allclose(run(MIXED, direction="left", pad_id=3), model.probabilities(MIXED), atol=1e-3)


@pytest.fixture(params=["small model", "large model"])
def _either_size(request, monkeypatch):
    if request.param == "large model":
        monkeypatch.setattr(onnx_graph, "MAX_TABLE_BYTES", 0)
        monkeypatch.setattr(onnx_graph, "MAX_DENSE_CLASSES", 0)


@pytest.mark.usefixtures("_either_size")
@pytest.mark.parametrize(("padding", "activation"), list(product(PADDINGS, ACTIVATIONS)))
def test_every_padding_and_activation(classifier, tmp_path, padding, activation):
    model = with_positive_biases(classifier.model_)
    # A faint output layer keeps probabilities off 0 and 1, where a wrong feature would not show.
    weights = replace(model.weights, padding=padding, activation=activation, output=model.weights.output / 8)
    ngrams = model.ngrams and replace(model.ngrams, scale=model.ngrams.scale / 8)
    assert_same(replace(model, weights=weights, ngrams=ngrams), tmp_path)


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_variant(tmp_path, variant):
    rng, vectors = np.random.default_rng(0), tmp_path / "vectors.txt"
    vectors.write_text("".join(f"{word} {' '.join(map(str, rng.normal(size=16)))}\n" for word in FILLER))
    assert_same(fitted(variant=variant, vectors="auto" if variant == "rand" else vectors).model_, tmp_path)


@pytest.mark.parametrize(
    "parameters",
    [
        {"preset": "paper", "epochs": 3},
        {"max_length": 3},
        {"filter_widths": [1]},
        {"filter_widths": [7, 2], "ngrams": 1},
    ],
    ids=str,
)
def test_other_settings(tmp_path, parameters):
    assert_same(fitted(**parameters).model_, tmp_path)


@pytest.mark.usefixtures("_either_size")
def test_an_int8_model_is_rounded_as_it_is_in_textcnn(classifier, tmp_path):
    weights = classifier.model_.weights
    small = quantized(replace(classifier.model_, weights=replace(weights, output=weights.output / 3), ngrams=None))
    np.testing.assert_allclose(exported(small, tmp_path)(MIXED), small.probabilities(MIXED), atol=1e-5)
    assert abs(replace(small, quantization=None).probabilities(MIXED) - small.probabilities(MIXED)).max() > 1e-4


@pytest.mark.usefixtures("_either_size")
def test_ngrams_of_every_length_count(classifier, tmp_path):
    model = classifier.model_
    assert (model.ngrams.keys >> 42).any()
    weights = replace(model.weights, output=0 * model.weights.output)
    model = replace(model, weights=weights, ngrams=replace(model.ngrams, scale=1 / 255))
    texts = tickets()[0]
    np.testing.assert_allclose(exported(model, tmp_path)(texts), model.probabilities(texts), atol=1e-5)
    assert abs(model.probabilities(texts) - replace(model, ngrams=None).probabilities(texts)).max() > 0.1


def test_label_noise(classifier, tmp_path):
    assert_same(replace(classifier.model_, head=Softmax(noise=0.3)), tmp_path)


def test_rivalry(multi_label_classifier, tmp_path):
    assert_same(
        replace(multi_label_classifier.model_, head=Sigmoid(gain=2.5, exponent=0.7, slope=1.3, shift=2)), tmp_path
    )


def test_multi_label_thresholds_give_our_labels(multi_label_classifier, tmp_path):
    model = multi_label_classifier.model_
    assert_same(model, tmp_path)
    about = json.loads((tmp_path / "labels.json").read_text())
    assert about["multi_label"] and about["model"] == fingerprint(model)
    texts = tickets(40, seed=2, multi_label=True)[0]
    chosen = exported(model, tmp_path)(texts) >= about["thresholds"]
    assert [np.array(about["labels"])[row].tolist() for row in chosen] == model.predict(texts)


@pytest.mark.usefixtures("_either_size")
@pytest.mark.parametrize("shape", [(0, 0), (0, 5)])
def test_a_batch_of_no_texts(classifier, shape):
    session = onnxruntime.InferenceSession(onnx_graph.onnx_model(classifier.model_).SerializeToString())
    nothing = np.zeros(shape, np.int64)
    assert session.run(None, {"input_ids": nothing, "attention_mask": nothing})[0].shape == (0, 3)


def test_the_docs_examples_run_without_torch_and_then_without_textcnn(examples, tmp_path):
    arguments = shlex.split(examples("onnx.md", "sh")[0].splitlines()[-1])[1:]
    export = "import sys; sys.modules['torch'] = None; from textcnn.cli import main; main()"
    subprocess.run([sys.executable, "-c", export, *arguments], check=True)
    assert {path.name for path in (tmp_path / "tickets-onnx").iterdir()} == set(FILES)
    script = "import sys; sys.modules.update(textcnn=None, onnx=None)\n" + examples("onnx.md", "python")[0]
    assert subprocess.check_output([sys.executable, "-c", script], text=True).split() == ["billing", "shipping"]


def test_a_failed_export_replaces_nothing(classifier, tmp_path):
    (tmp_path / "model.onnx").write_text("old")
    (tmp_path / "labels.json").mkdir()
    with pytest.raises(TextCNNError, match=r"labels\.json"):
        export_onnx(classifier.model_, tmp_path)
    with pytest.raises(TextCNNError, match="Cannot make the folder"):
        export_onnx(classifier.model_, tmp_path / "model.onnx")
    assert (tmp_path / "model.onnx").read_text() == "old" and len(list(tmp_path.iterdir())) == 2


def test_export_needs_one_format_and_spares_its_input(model_path, tmp_path):
    copy = shutil.copy(model_path, tmp_path / "model.onnx")
    assert "one of --onnx and --int8" in textcnn("export", copy, "-o", tmp_path, ok=False).stderr
    assert "part of the input" in textcnn("export", copy, "-o", tmp_path, "--onnx", ok=False).stderr
    assert "part of the input" in textcnn("export", copy, "-o", copy, "--int8", ok=False).stderr
    assert copy.read_bytes() == model_path.read_bytes()


def test_int8_writes_a_model_with_the_same_labels(classifier, model_path, tmp_path):
    textcnn("export", model_path, "-o", tmp_path / "small.textcnn", "--int8")
    small = load_model(tmp_path / "small.textcnn")
    assert small.quantization and small.predict(TEXTS).tolist() == classifier.predict(TEXTS).tolist()


def test_unreadable_text_is_damped_alike(classifier, tmp_path):
    texts = ["xqzj vkwp", "xqzj refund vkwp", "zzq my refund", "привет"]
    expected = classifier.predict_proba(texts)
    np.testing.assert_allclose(exported(classifier.model_, tmp_path)(texts), expected, atol=1e-3)
    assert abs(replace(classifier.model_, familiarity=ALL_FAMILIAR).probabilities(texts) - expected).max() > 0.3


def test_a_regression_model_gives_its_scores(tmp_path):
    texts, labels = tickets()
    regressor = TextCNNRegressor(**SMALL).fit(texts, list(map(len, labels)))
    np.testing.assert_allclose(
        exported(regressor.model_, tmp_path, "score")(MIXED), regressor.predict(MIXED), atol=5e-3
    )
    assert json.loads((tmp_path / "labels.json").read_text())["regression"]
