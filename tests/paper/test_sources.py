import logging

import numpy as np
import pytest
from safetensors.numpy import save_file
from tokenizers import Tokenizer, models, pre_tokenizers

from textcnn import TextCNNError
from textcnn.paper import downloads
from textcnn.paper.corpus import read_corpus
from textcnn.paper.pretrained import pretrained_vectors
from textcnn.paper.protocol import Task
from textcnn.paper.published import DATASETS


def look_up(source, name, data, progress=lambda share: None):
    return pretrained_vectors(source and str(source), [read_corpus(name, data)], data, progress)


def test_data_is_downloaded_once(data, requested):
    for name in DATASETS:
        assert read_corpus(name, None).texts == read_corpus(name, data).texts
    assert sorted(requested) == sorted(f"/{name}" for name in downloads.DATA_FILES)


def test_a_bad_download_is_discarded(data, requested, cache):
    (data / "mpqa.all").write_text("0 changed\n")
    (data / "subj.all").unlink()
    with pytest.raises(TextCNNError, match=r"mpqa\.all does not match its checksum"):
        read_corpus("MPQA", None)
    with pytest.raises(TextCNNError, match=r"Cannot download .*404.*--data"):
        read_corpus("Subj", None)
    assert not list((cache / "data").iterdir())


def test_google_news_is_announced_and_read_once_for_all_data_sets(data, requested, vectors, cache, caplog):
    shares = []

    def progress(share):
        assert "1.7 GB" in caplog.text
        shares.append(share)

    with caplog.at_level(logging.INFO, "textcnn"):
        look_up(None, "MR", data, progress)
    (cache / "word2vec-google-news-300.gz").unlink()
    found = look_up(None, "TREC", data)
    assert requested == ["/vectors.gz"] and shares[-1] == 1
    assert found.keys() == vectors.keys() - {"</s>", "Good", "who", "New_York"}
    assert all((vector == vectors[word]).all() for word, vector in found.items())


def test_the_cache_follows_the_vectors_and_the_data(data, cache):
    path = data / "own.vec"
    path.write_text("poor 1 2\nnovel 3 4\n")
    assert list(look_up(path, "MR", data)) == ["poor"]
    path.write_text("poor 5 6.5\nnovel 3 4\n")
    assert look_up(path, "MR", data)["poor"].tolist() == [5, 6.5]
    (data / "rt-polarity.all").write_text("0 novel\n" * 20)
    (data / "subj.all").unlink()
    assert look_up(path, "MR", data)["novel"].tolist() == [3, 4]
    for file in (cache / "vectors").iterdir():
        file.write_bytes(b"damaged")
    assert look_up(path, "MR", data)["novel"].tolist() == [3, 4]


def test_vectors_with_no_word_of_the_data_are_refused(data):
    (data / "own.vec").write_text("слово 1 2\n", "utf-8")
    with pytest.raises(TextCNNError, match="no word of MR"):
        Task.of(read_corpus("MR", data), look_up(data / "own.vec", "MR", data), "own.vec")


def test_a_spacy_pipeline_gives_its_vectors(data, tmp_path):
    pipeline = pytest.importorskip("spacy").blank("en")
    pipeline.vocab.set_vector("poor", np.float32([1, 2]))
    pipeline.vocab.set_vector("Awful", np.float32([3, 4]))
    pipeline.to_disk(tmp_path / "pipeline")
    found = look_up(tmp_path / "pipeline", "MR", data)
    assert {word: vector.tolist() for word, vector in found.items()} == {"poor": [1, 2]}


def test_a_subword_model_gives_the_mean_of_a_words_pieces(data, tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "poor": 1, "aw": 2, "##ful": 3}, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    save_file({"embeddings": np.float32([[9, 9], [1, 2], [3, 4], [5, 8]])}, tmp_path / "model.safetensors")
    found = look_up(tmp_path, "MR", data)
    assert {word: vector.tolist() for word, vector in found.items()} == {"poor": [1, 2], "awful": [4, 6]}
