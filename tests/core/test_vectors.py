import gzip
import json
import logging
import os
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import ml_dtypes
import numpy as np
import pytest
from core.pretrained import WORDS, byte_pairs, unigram, word_piece, write_model
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from support import fitted, textcnn, tickets, write_csv

from textcnn import TextCNNError
from textcnn.settings import Settings
from textcnn.text.strings import as_texts
from textcnn.vectors import choice, embedding, files, hub
from textcnn.vectors.embedding import embedding_for, word_entries
from textcnn.vectors.reduction import SPREAD, WIDE_SPREAD, fitted_to_size, normalized

NAMES = ["the", "Paris", "café", "한국", "7"]
MATRIX = np.random.default_rng(0).normal(size=(5, 4)).astype(np.float32)


def as_text(names=NAMES, matrix=MATRIX, header=True, end="\n"):
    lines = [" ".join([name, *map(repr, row.tolist())]) for name, row in zip(names, matrix, strict=True)]
    return "".join(line + end for line in [f"{len(names)} {matrix.shape[1]}"] * header + lines).encode()


def as_binary(end=b"\n"):
    return b"5 4\n" + b"".join(
        name.encode() + b" " + row.tobytes() + end for name, row in zip(NAMES, MATRIX, strict=True)
    )


FORMS = {
    "word2vec binary": as_binary(),
    "binary without line feeds": as_binary(b""),
    "word2vec text": as_text(),
    "vec": as_text(end=" \n"),
    "glove": as_text(header=False),
    "saved on Windows": b"\xef\xbb\xbf" + as_text(end="\r\n") + b"\r\n",
    "tabs, no last line feed": as_text(header=False).replace(b" ", b"\t").strip(),
}


def read(tmp_path, content):
    (tmp_path / "vectors").write_bytes(content)
    return {word: vector() for word, vector in word_entries(str(tmp_path / "vectors"))}


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_is_told_from_its_content(tmp_path, monkeypatch, form, pack):
    monkeypatch.setattr(files, "_BLOCK", 100)  # Entries straddle blocks.
    vectors = read(tmp_path, pack(FORMS[form]))
    assert list(vectors) == NAMES
    assert np.array_equal(list(vectors.values()), MATRIX)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (as_binary()[:-9], "cut short"),
        (as_text()[:-50], "cut short"),
        (as_text().replace(b"5 4", b"6 4", 1), "claims 6 words but holds 5"),
        (as_binary().replace(b"5 4", b"4 4", 1), "goes on"),
        (as_text().replace(b"5 4", b"5 3", 1), "line 2"),
        (gzip.compress(as_text())[:-12], "Cannot read"),
        (b"3 1000000000\n", "limits"),
        (b"99999999999 300\n", "limits"),
        (gzip.compress(b"9000000 300\n" + (b"a " + bytes(1200)) * 40_000), "unpacks"),
        (b"\xba\x16\x4f\x2f\x0c\0\0\0", "fastText model"),
        (b"text,label\nhello,1\n", "does not look like"),
        (b"", "does not look like"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_gets_a_message_that_names_the_cause(tmp_path, content, message):
    with pytest.raises(TextCNNError, match=message):
        read(tmp_path, content)


@settings(max_examples=300, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(form=st.sampled_from(list(FORMS)), at=st.integers(0, 200), cut=st.integers(0, 9), junk=st.binary(max_size=5))
def test_a_damaged_file_gives_finite_vectors_or_a_message(tmp_path, form, at, cut, junk):
    (tmp_path / "v").write_bytes(FORMS[form][:at] + junk + FORMS[form][at + cut :])
    with suppress(TextCNNError):
        result = embedding_for(
            as_texts(["the"]), Settings(vectors=tmp_path / "v", embedding_dim=3), np.random.default_rng(0)
        )
        assert np.isfinite(result.vectors).all()


def test_words_that_are_not_utf8_are_counted(tmp_path, caplog):
    assert "café" not in read(tmp_path, as_text().replace("é".encode(), b"\xe9"))
    assert "Left out 1 words" in caplog.text


def test_the_commonest_words_and_the_datas_own_are_kept_and_coverage_is_reported(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(embedding, "KEPT_WORDS", 2)
    caplog.set_level(logging.INFO)
    (tmp_path / "v").write_bytes(as_text(["The", "a", "the", "rare", "Paris"], MATRIX * 0.14))
    recipe = Settings.of("paper", vectors=tmp_path / "v")
    result = embedding_for(as_texts(["paris paris THE zzz"]), recipe, np.random.default_rng(0))
    assert result.tokenizer.pieces[1:] == ["the", "a", "paris", "zzz"]
    np.testing.assert_allclose(result.vectors[1:4], MATRIX[[2, 1, 4]] * 0.14, rtol=1e-3)
    assert not result.vectors[0].any()
    assert result.vectors[4].any()
    assert "cover 2 of 3 distinct words whole (75%" in caplog.text


def test_reduction_is_scikit_learns_pca():
    matrix = (np.random.default_rng(0).normal(size=(200, 9)) * np.arange(1, 10) + 3).astype(np.float32)
    expected = PCA(4).fit_transform(matrix)
    reduced = fitted_to_size(matrix, "test", 4)[0]
    np.testing.assert_allclose(np.abs(reduced), np.abs(expected) * SPREAD / expected.std(), atol=1e-3)


def test_the_default_preset_reduces_directions_by_pca():
    rng = np.random.default_rng(0)
    matrix = (rng.normal(size=(200, 9)) * np.arange(1, 10) + 3).astype(np.float32)
    directions = normalize(matrix - matrix.mean(axis=0))
    expected = PCA(4).fit_transform(directions)
    reduced = normalized(matrix, "test", 4).astype(float)
    np.testing.assert_allclose(
        np.abs(reduced) / reduced.std(axis=0)[0], np.abs(expected) / expected.std(axis=0)[0], atol=3e-3
    )
    assert reduced.std() == pytest.approx(WIDE_SPREAD, rel=0.03)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("model"), word_piece())


def test_static_vectors_stay_and_multichannel_moves_one_channel(folder):
    models = {v: fitted(variant=v, vectors=folder).model_ for v in ("static", "non-static", "multichannel")}
    start = embedding_for(
        as_texts(tickets()[0]),
        models["static"].settings.__class__(vectors=folder, embedding_dim=16),
        np.random.default_rng([0, 1]),
    ).vectors
    assert np.array_equal(models["static"].weights.vectors, start)
    assert not len(models["static"].origins.ids)
    for variant, channels in (("non-static", 1), ("multichannel", 2)):
        model = models[variant]
        moved = (model.weights.vectors != channels * start).any(axis=1)
        assert np.array_equal(np.flatnonzero(moved), model.origins.ids)
        assert moved[model.tokenizer.pieces.index("refund")]
        assert np.array_equal(model.origins.vectors, channels * start[moved])


def test_a_word_that_only_the_vectors_know_counts_at_prediction(folder, tmp_path):
    matrix = np.random.default_rng(0).normal(size=(len(WORDS), 16))
    matrix[-1] = matrix[WORDS.index("refund")]
    (tmp_path / "v.txt").write_bytes(as_text(WORDS, matrix))
    for source in (folder, tmp_path / "v.txt"):
        classifier = fitted(variant="static", vectors=source)
        assert np.array_equal(*classifier.transform(["my reimbursement", "my refund"]))
        assert classifier.predict(["my reimbursement please"]).tolist() == ["billing"]
        assert str(source.parent) not in repr((classifier.model_.settings, classifier.model_.record))


@pytest.mark.parametrize(
    ("tokenizer", "place", "name", "dtype"),
    [
        (unigram, ".", "shared.weight", ml_dtypes.bfloat16),
        (byte_pairs, ".", "transformer.wte.weight", np.float16),
        (word_piece, "0_StaticEmbedding", "embedding.weight", np.float32),
        (word_piece, ".", "embeddings", np.float16),
    ],
)
def test_other_kinds_of_model_train(tmp_path, tokenizer, place, name, dtype):
    write_model(tmp_path / place, tokenizer(), name, dtype)
    assert fitted(variant="non-static", vectors=tmp_path).score(*tickets(seed=1)) > 0.95


@pytest.mark.parametrize(
    ("korean", "preset", "same"), [(3, "default", True), (1, "default", False), (3, "paper", False)]
)
def test_spacing_does_not_change_the_tokens_of_korean_data(tmp_path, korean, preset, same):
    texts = as_texts(["한국 어"] * korean + ["my refund"] * 2)
    chosen = Settings.of(preset, vectors=write_model(tmp_path, unigram()))
    tokenizer = embedding_for(texts, chosen, np.random.default_rng(0)).tokenizer
    joined, spaced = tokenizer.encode(as_texts(["한국어", "한국 어"])).tolist()
    assert (joined == spaced) == same


@pytest.mark.parametrize(("dtype", "readable"), [(ml_dtypes.bfloat16, True), (ml_dtypes.float8_e4m3fn, False)])
def test_types_that_numpy_lacks_are_read_or_refused_in_a_fresh_process(tmp_path, dtype, readable):
    data, source = (
        write_csv(tmp_path / "data.csv", *tickets()),
        write_model(tmp_path / "source", word_piece(), dtype=dtype),
    )
    result = textcnn("train", data, "-o", tmp_path / "model", "--vectors", source, "--epochs", 1, ok=readable)
    assert ("Cannot read the embeddings" in result.stderr) != readable


def test_model2vecs_shared_rows_and_sharded_models_are_read(tmp_path):
    tensors = {"embeddings": MATRIX, "mapping": np.array([4, 4, 0]), "weights": np.array([1.0, 2, 3])}
    save_file(tensors, tmp_path / "part.safetensors")
    (tmp_path / "model.safetensors.index.json").write_text(
        json.dumps({"weight_map": {"embeddings": "part.safetensors"}})
    )
    np.testing.assert_allclose(hub.read_embeddings(str(tmp_path)), [MATRIX[4], 2 * MATRIX[4], 3 * MATRIX[0]], rtol=1e-6)


def test_a_spacy_pipeline_is_read_from_a_folder_or_by_name(tmp_path, monkeypatch):
    import spacy

    names, pipeline = ["the", "number", "한국"], spacy.blank("en")  # spaCy knows "number" by a symbol, not a hash.
    for name, row in zip(names, MATRIX, strict=False):
        pipeline.vocab.set_vector(name, row)
    (tmp_path / "tiny_pipeline").mkdir()
    pipeline.to_disk(tmp_path / "tiny_pipeline" / "tiny_pipeline-1.0")
    monkeypatch.syspath_prepend(tmp_path)
    for source in ("tiny_pipeline", str(tmp_path / "tiny_pipeline" / "tiny_pipeline-1.0")):
        vectors = {word: vector() for word, vector in word_entries(source)}
        assert list(vectors) == names
        assert np.array_equal(list(vectors.values()), MATRIX[:3])


def train_with_hub_at(port, tmp_path, **options):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_HOME": str(tmp_path / "hub"), "HF_ENDPOINT": f"http://127.0.0.1:{port}"}
    texts, labels = zip(*(row for row in zip(*tickets(), strict=True) if row[0].isascii()), strict=True)
    data = write_csv(tmp_path / "data.csv", texts, labels)
    return textcnn("train", data, "-o", tmp_path / "model", "--epochs", 1, env=environment, **options).stderr


def test_without_network_or_cache_training_stops_and_names_the_way_out(tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        assert "--variant rand" in train_with_hub_at(unheard.getsockname()[1], tmp_path, ok=False)
    assert not (tmp_path / "model").exists()


def test_automatic_vectors_are_downloaded_once(folder, tmp_path):
    requests = []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            file = folder / self.path.rpartition("/")[2]
            requests.append(self.path)
            content = file.read_bytes() if file.is_file() else b""
            self.send_response(200 if content else 404)
            for header in (("Content-Length", len(content)), ("ETag", file.stem), ("X-Repo-Commit", "0" * 40)):
                self.send_header(*header)
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

    with HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        first = train_with_hub_at(server.server_port, tmp_path)
        requests.clear()
        second = train_with_hub_at(server.server_port, tmp_path)
        server.shutdown()
    assert f"Downloading model.safetensors of {choice.ENGLISH}" in first
    assert f"Chose the vectors of {choice.ENGLISH}" in second
    assert not requests


LANGUAGES = {
    "english": "I was charged twice and nobody answers my messages",
    "emoji": "omg 😂😂😂 best day ever 🎉🔥 lol",
    "handles": "@kwenzo @tramblix thanks! https://example.org/zqxv #frizzlepop",
    "code": "np.testing.assert_allclose(logits, softmax(xs), atol=eps) fails",
    "report": "Net profit 12 mln vs 9 mln dlrs, sales 172 mln vs 146 mln dlrs",
    "german": "Meine Bestellung ist leider immer noch nicht angekommen",
    "french": "Je n'arrive plus à accéder à mon compte depuis hier",
    "japanese": "注文した商品がまだ届きません",
    "thai": "สินค้ายังไม่มาถึงเลยครับ",
    "hindi": "मेरा ऑर्डर अभी तक नहीं आया",
    "korean": "iPhone 배송이 아직 안 왔어요",
}


@pytest.mark.parametrize("language", LANGUAGES)
def test_vectors_are_chosen_by_language_also_in_a_mixture(language):
    try:
        hub.read_tokenizer(choice.ENGLISH)
    except TextCNNError:
        pytest.skip("the English vocabulary (0.7 MB) cannot be downloaded")
    expected = choice.ENGLISH if language in ("english", "emoji", "handles", "code", "report") else choice.MULTILINGUAL
    for english in (0, 30):
        assert (
            choice.choose_vectors(as_texts([LANGUAGES["english"]] * english + [LANGUAGES[language]] * 10))[0]
            == expected
        )
