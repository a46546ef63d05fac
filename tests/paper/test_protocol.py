import shutil
from dataclasses import replace

import numpy as np
import pytest

from textcnn.paper import schedule
from textcnn.paper.corpus import DEV, TEST, TRAIN, read_corpus
from textcnn.paper.protocol import Run, Task, perform, split
from textcnn.paper.schedule import results_of
from textcnn.settings import Settings
from textcnn.training.loop import Job

SETTINGS = Settings.of("paper", variant="non-static", epochs=3)


@pytest.fixture
def run(data, vectors):
    return Run(Task.of(read_corpus("TREC", data), vectors, "test"), SETTINGS, 0, 0)


@pytest.fixture
def performed(monkeypatch):
    runs = []
    monkeypatch.setattr(schedule, "perform", lambda run, job: runs.append(run) or perform(run, job))
    return runs


def test_every_row_is_tested_once_and_dev_rows_come_from_the_rest(data):
    folds = np.array([split(read_corpus("MR", data), 0, fold, 0.1) for fold in range(10)])
    assert ((folds == TEST).sum(axis=0) == 1).all()
    assert all(np.bincount(parts)[[TRAIN, DEV, TEST]].tolist() == [81, 9, 10] for parts in folds)
    assert (folds[0] != split(read_corpus("MR", data), 1, 0, 0.1)).any()


def test_given_parts_are_kept(data):
    sst, trec = read_corpus("SST-1", data), read_corpus("TREC", data)
    assert (split(sst, 0, 1, 0.1) == sst.parts).all()
    parts = split(trec, 0, 1, 0.1)
    assert (parts[300:] == TEST).all() and np.bincount(parts[:300]).tolist() == [270, 30]


def test_missing_words_start_with_the_variance_of_the_pretrained_ones(run, vectors):
    rows = dict(zip(["", *run.task.corpus.words], run.task.starting_vectors(np.random.default_rng(0)), strict=True))
    assert not rows[""].any()
    np.testing.assert_allclose(rows["Who"], vectors["Who"], atol=1e-3)
    assert np.std([rows[word] for word in ("the", "a", "my")], dtype=float) == pytest.approx(0.2, abs=0.025)


def test_test_labels_decide_nothing_but_the_score(run, vectors):
    run, corpus = replace(run, settings=replace(SETTINGS, epochs=12)), run.task.corpus
    wrong = replace(corpus, labels=np.where(corpus.parts == TEST, (corpus.labels + 1) % 6, corpus.labels))
    honest, misled = perform(run, Job()), perform(replace(run, task=Task.of(wrong, vectors, "test")), Job())
    assert honest.accuracy > 0.9 and misled.accuracy < 0.1
    assert (honest.epoch, honest.dev_accuracy) == (misled.epoch, misled.dev_accuracy)


def test_parallel_runs_give_the_results_of_single_ones_in_order(run):
    runs = [replace(run, repeat=repeat, settings=replace(SETTINGS, epochs=1)) for repeat in range(4)]
    alone = [perform(each, Job(n_jobs=1)) for each in runs]
    assert results_of(runs, Job(n_jobs=2)) == alone and len(set(alone)) > 1


def test_only_an_identical_run_is_reused(run, data, vectors, performed, monkeypatch, tmp_path):
    corpus = run.task.corpus
    first = results_of([run], Job())
    assert results_of([replace(run, task=Task.of(read_corpus("TREC", data), vectors, "test"))], Job()) == first
    assert len(performed) == 1
    changed = [
        replace(run, seed=1),
        replace(run, repeat=1),
        replace(run, settings=replace(SETTINGS, max_norm=0)),
        replace(run, task=Task.of(corpus, vectors | {"poor": -vectors["poor"]}, "test")),
        replace(run, task=Task.of(replace(corpus, labels=corpus.labels[::-1].copy()), vectors, "test")),
    ]
    results_of(changed, Job())
    later = shutil.copytree(schedule._PACKAGE, tmp_path / "later", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(schedule, "_PACKAGE", later)
    results_of([run], Job())
    assert len(performed) == 1 + len(changed)
    (later / "vectors" / "embedding.py").write_text("edited")
    schedule._code_fingerprint.cache_clear()
    results_of([run], Job())
    assert len(performed) == 2 + len(changed)


def test_an_interrupted_table_resumes_without_the_half_trained_run(run, performed, cache):
    def press_ctrl_c(share):
        if share > 0.7:
            raise KeyboardInterrupt

    runs = [run, replace(run, repeat=1)]
    with pytest.raises(KeyboardInterrupt):
        results_of(runs, Job(n_jobs=1, progress=press_ctrl_c))
    assert results_of(runs, Job(n_jobs=1)) == [perform(each, Job()) for each in runs]
    assert [each.repeat for each in performed] == [0, 1, 1]
    next((cache / "runs").rglob("output.pkl")).write_text("{")
    results_of(runs, Job())
    assert len(performed) == 4


def test_long_runs_start_first(run, data, performed):
    short = replace(run, task=Task.of(read_corpus("CR", data), None, "test"))
    results_of([short, run], Job(n_jobs=1))
    assert [each.task.corpus.name for each in performed] == ["TREC", "CR"]
