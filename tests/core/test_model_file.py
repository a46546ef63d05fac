import json
import pickle
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from support import fitted, tickets

from textcnn import TextCNNError, load
from textcnn.model import file, load_model, save_model
from textcnn.model.quantization import quantized

RELEASED = Path(__file__).with_name("released")  # Written by the release of each format, with what it predicted.
TEXTS, LABELS = tickets(200, seed=1)


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(TextCNNError) as caught:
        load_model(path)
    return str(caught.value).removeprefix(str(path))


def resealed(tensors):
    """A file that is wrong in itself, with the right checksum."""
    tensors = {name: np.ascontiguousarray(array) for name, array in tensors.items() if name != "checksum"}
    return safetensors.numpy.save(
        tensors | {"checksum": np.frombuffer(file._checksum(tensors), np.uint8)}, {"textcnn": "2"}
    )


@pytest.mark.parametrize("kind", ["single", "multi-label", "int8"])
def test_saving_loses_nothing(kind, classifier, multi_label_classifier, tmp_path):
    model = {"single": classifier.model_, "multi-label": multi_label_classifier.model_}.get(kind) or quantized(
        classifier.model_
    )
    save_model(model, tmp_path / "first")
    again = load_model(tmp_path / "first")
    save_model(again, tmp_path / "second")
    assert (tmp_path / "first").read_bytes() == (tmp_path / "second").read_bytes()
    assert np.array_equal(again.logits(TEXTS), model.logits(TEXTS))
    assert (again.settings, again.record, again.labels) == (model.settings, model.record, model.labels)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.model")), ids=lambda path: path.stem)
def test_files_of_each_released_format_give_the_probabilities_that_they_gave_then(path, tmp_path):
    expected = json.loads((RELEASED / "expected.json").read_text("utf-8"))
    load(path).save(tmp_path / "again")
    for classifier in (load(path), load(tmp_path / "again")):
        probabilities = classifier.predict_proba(expected["texts"])
        np.testing.assert_allclose(probabilities, expected[path.name]["probabilities"], atol=1e-3)
        assert list(classifier.predict(expected["texts"])) == expected[path.name]["predictions"]
        assert classifier.model_.record.best_epoch == len(classifier.model_.record.curve)


def test_a_loaded_estimator_has_its_parameters(classifier, model_path):
    assert load(model_path).get_params() == classifier.get_params()


def test_an_int8_model_is_small_and_nearly_the_same(tmp_path):
    model = fitted(embedding_dim=128, num_filters=128, epochs=8).model_
    save_model(model, tmp_path / "plain")
    save_model(quantized(model), tmp_path / "int8")
    assert (tmp_path / "int8").stat().st_size < 0.6 * (tmp_path / "plain").stat().st_size
    assert 0 < np.abs(load_model(tmp_path / "int8").probabilities(TEXTS) - model.probabilities(TEXTS)).max() < 0.02


def test_the_message_says_what_is_wrong_with_a_file(model_path, tmp_path):
    content, path = model_path.read_bytes(), tmp_path / "model"
    for size in (0, 5, 20, 100, len(content) // 2, len(content) - 1):
        assert "truncated" in refusal(path, content[:size])
    for foreign in (b"text,label\n" * 9, b"one", pickle.dumps([1] * 50), safetensors.numpy.save({"a": np.ones(3)})):
        assert "not a textcnn model" in refusal(path, foreign)
    assert "newer" in refusal(path, content.replace(b'"textcnn":"2"', b'"textcnn":"3"'))
    assert "corrupt" in refusal(path, content[:-9] + b"?" + content[-8:])
    assert "corrupt" in refusal(path, (2**60).to_bytes(8, "little") + content[8:])
    with pytest.raises(TextCNNError, match="Cannot read"):
        load_model(tmp_path / "absent")


def test_no_changed_byte_goes_unnoticed(model_path, tmp_path):
    content, rng = model_path.read_bytes(), np.random.default_rng(0)
    for at in [*range(0, 1200, 7), *rng.integers(len(content), size=100)]:
        assert refusal(tmp_path / "model", content[:at] + bytes([content[at] ^ 1 << at % 8]) + content[at + 1 :])


@settings(max_examples=150)
@given(data=st.data())
def test_a_file_that_is_wrong_in_itself_is_refused_or_harmless(model_path, data):
    tensors = safetensors.numpy.load_file(model_path)
    name = data.draw(st.sampled_from(sorted(tensors)))
    array = tensors[name]
    spoiled = array.copy()
    spoiled.view(np.uint8).flat[data.draw(st.integers(0, array.nbytes - 1))] = data.draw(st.integers(0, 255))
    tensors[name] = data.draw(
        st.sampled_from([spoiled, array[:-1], array[..., :1], array.astype(np.float64), array[None]])
    )
    path = model_path.with_name("spoiled")
    path.write_bytes(resealed(tensors))
    with suppress(TextCNNError), np.errstate(all="ignore"):
        assert load_model(path).logits(TEXTS).shape == (200, 3)


@pytest.mark.parametrize("name", ["tokenizer", "ngrams.classes", "origins.ids"])
def test_an_index_beyond_its_array_is_refused(model_path, tmp_path, name):
    tensors = safetensors.numpy.load_file(model_path)
    if name == "tokenizer":
        spec = json.loads(tensors[name].tobytes())
        spec["model"]["vocab"]["refund"] = 60_000
        tensors[name] = np.frombuffer(json.dumps(spec).encode(), np.uint8)
    else:
        tensors[name] = np.full_like(tensors[name], 60_000)
    assert "corrupt" in refusal(tmp_path / "model", resealed(tensors))


def test_a_failed_save_leaves_the_old_file_alone(classifier, tmp_path, monkeypatch):
    def full_disk(path, content):
        path.write_text("half")
        raise OSError(28, "No space left on device")

    path, model = tmp_path / "model", classifier.model_
    path.write_text("old")
    with pytest.raises(TextCNNError, match="NaN"):
        save_model(replace(model, weights=replace(model.weights, vectors=model.weights.vectors * np.nan)), path)
    monkeypatch.setattr(Path, "write_bytes", full_disk)
    with pytest.raises(OSError, match="No space"):
        save_model(model, path)
    assert [entry.read_text() for entry in tmp_path.iterdir()] == ["old"]
