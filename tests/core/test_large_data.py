"""Data that goes through temporary files, here from a few kilobytes on."""

import errno
import io
import json
import mmap
import tempfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
from core.dense import arrays_of, random_weights
from support import SMALL, fitted, tickets

from textcnn import TextCNNClassifier, TextCNNError
from textcnn._utils import spill
from textcnn.backends import Examples, Steps, open_trainer
from textcnn.backends.cpu.trainer import CpuTrainer
from textcnn.data import ReadOptions, read_labelled, streams
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.targets import as_targets
from textcnn.text.strings import TextStore, as_texts, taken
from textcnn.training import copies, loop, splits


@pytest.fixture
def shrink(monkeypatch, tmp_path):
    def shrink():
        (tmp_path / "temporary").mkdir()
        monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
        monkeypatch.setattr(spill, "IN_MEMORY", 5000)
        monkeypatch.setattr(loop, "_PART_TOKENS", 4000)
        monkeypatch.setattr(copies, "_LINKED", 100)

    return shrink


def write(path):
    """Sorted by label, with blank labels, a column that is not needed, and one that starts late or holds verdicts."""
    pairs = sorted(zip(*tickets(1500), strict=True), key=lambda pair: pair[1])
    rows = [{"id": row, "text": text, "kind": label * bool(row % 50)} for row, (text, label) in enumerate(pairs)]
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pa.Table.from_pylist(rows), path, row_group_size=100)
    elif path.suffix == ".jsonl":
        rows = [row | {"answer": ["accept", "reject"][row["id"] % 7 == 3]} for row in rows]
        rows[700:] = [row | {"id": f"n{row['id']}", "meta": {"number": 1}} for row in rows[700:]]
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    else:
        lines = [",".join(map(str, row.values())) for row in rows]
        path.write_text("\n".join(["id,text,kind", *lines[:900], "id,text,kind", *lines[900:], "Total,,1500"]), "utf-8")
    return str(path)


@pytest.mark.parametrize("table", [False, True])
@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl", "rows.parquet"])
def test_a_large_file_reads_as_a_small_one(name, table, shrink, tmp_path, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK_BYTES", 4000)
    sources = [write(tmp_path / name), write(tmp_path / f"more-{name}")]
    small = read_labelled(sources, ReadOptions(), table=table)
    shrink()
    maps = set(spill._maps)
    large = read_labelled(sources, ReadOptions(), table=table)
    assert set(spill._maps) - maps
    assert len(small.unlabelled) > 40
    assert large.rows.tolist() == small.rows.tolist()
    assert replace(large, rows=None) == replace(small, rows=None)
    assert not list((tmp_path / "temporary").iterdir())


def test_texts_and_tokens_on_disk_are_those_in_memory(shrink):
    texts, tokenizer = as_texts([*tickets(3000)[0], ""]), fitted().model_.tokenizer
    rows = np.random.default_rng(0).integers(len(texts), size=2500)
    tokens, groups = tokenizer.encode(texts), copies.near_copy_groups(texts)
    expected = tokens.take(rows).tolist(), tokens.cut(3).tolist()
    shrink()
    stored = TextStore([texts[:7], texts[7:7], texts[7:]]).array()
    on_disk = tokenizer.encode(stored)
    assert isinstance(on_disk.ids.base.obj, mmap.mmap)
    assert stored == texts
    assert taken(stored, rows) == texts.take(rows)
    assert (on_disk.take(rows).tolist(), on_disk.cut(3).tolist()) == expected
    assert np.array_equal(copies.near_copy_groups(stored), groups)


def test_training_in_parts_takes_each_row_once_an_epoch_and_mixes_sorted_labels(shrink, monkeypatch):
    pairs = sorted(zip(*tickets(3001), strict=True), key=lambda pair: pair[1])
    texts, labels = map(list, zip(*pairs, strict=True))
    shrink()
    parts, load = [], CpuTrainer.load
    monkeypatch.setattr(CpuTrainer, "load", lambda self, part: parts.append(part) or load(self, part))
    model = TextCNNClassifier(**SMALL, epochs=3, dev_fraction=0, ngrams=0, vector_rate=1, learning_rate=0.01)
    monkeypatch.setattr("textcnn.training.fit.MAX_TYPO_TOKENS", 0)
    assert model.fit(texts, labels).score(*tickets(300, 1)) > 0.97
    seen = Counter(tuple(row) for part in parts[1:] for row in part.tokens.tolist())
    assert seen == Counter(3 * list(map(tuple, model.model_.tokenizer.encode(as_texts(texts)).tolist())))
    assert len(parts) > 12
    assert all(len(set(part.labels.ids)) == 3 for part in parts if len(part) > 300)


@pytest.mark.parametrize("optimizer", ["adam", "adadelta"])
@pytest.mark.parametrize("device", ["cpu", "torch-cpu"])
def test_loading_other_rows_keeps_the_weights_and_the_optimisers_state(device, optimizer):
    rng = np.random.default_rng(0)
    weights, settings = random_weights(rng, 60), Settings(optimizer=optimizer, batch_size=4, vector_rate=1)
    tokens = Ragged.from_lists([rng.integers(60, size=1 + row) for row in range(24)])
    examples = Examples(tokens, Ragged.from_lists([[row % 2] for row in range(24)]), np.ones(24, np.float32))
    whole, in_parts = (open_trainer(weights, each, settings, 1, device) for each in (examples, examples.take([0])))
    for rows in np.split(np.arange(24), 3):
        rest = np.full(2, 0.1), rng.integers(2**32, size=2, dtype=np.uint32)
        in_parts.load(examples.take(rows))
        assert in_parts.run(Steps(np.arange(8), *rest)) == whole.run(Steps(rows, *rest))
    assert all(map(np.array_equal, arrays_of(in_parts.weights()), arrays_of(whole.weights()), strict=True))


def test_dev_rows_chosen_from_a_share_of_the_groups_keep_copies_together(monkeypatch):
    monkeypatch.setattr(splits, "_CANDIDATES", 3000)
    groups, targets = np.arange(30_000) // 3, as_targets((np.arange(30_000) // 10_000).tolist())
    train, test = splits.dev_split(groups, targets, 0.01, np.random.default_rng(0))
    assert len(set(groups[test] % 10)) == 1
    assert np.array_equal(train, ~test)
    assert not set(groups[train]) & set(groups[test])
    np.testing.assert_allclose(np.bincount(targets.rows.ids[test]), 100, atol=6)


def test_a_full_disk_is_named_as_the_cause(shrink, monkeypatch):
    class Full(io.BytesIO):
        def write(self, _):
            raise OSError(errno.ENOSPC, "No space left on device")

    shrink()
    monkeypatch.setattr(tempfile, "TemporaryFile", Full)
    with pytest.raises(TextCNNError, match=r"No space left on device.*TMPDIR"):
        TextStore([as_texts(tickets(1000)[0])])
