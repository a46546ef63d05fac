"""Many runs at once, each stored on disk under everything that decides its result."""

import threading
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import joblib
import numpy as np

from textcnn._utils.threads import map_in_threads
from textcnn.paper.corpus import TRAIN
from textcnn.paper.downloads import paper_folder
from textcnn.paper.protocol import Result, Run, perform
from textcnn.training.loop import Job

_PACKAGE = Path(__file__).parents[1]
_ROW_COST = 5  # In tokens: what a row costs in a step apart from its words.


def results_of(runs: Sequence[Run], job: Job) -> list[Result]:
    """In the runs' order. Stored results are reused; the other runs start longest first, so that no core ends idle."""
    stored = joblib.Memory(paper_folder() / "runs", verbose=0).cache(_result, ignore=["run", "job"])
    keys = [_key(run, job.device) for run in runs]
    results = {
        index: stored(key, run, job)
        for index, (key, run) in enumerate(zip(keys, runs, strict=True))
        if stored.check_call_in_cache(key, run, job)
    }
    costs = np.array([0 if index in results else _cost(run) for index, run in enumerate(runs)])
    waiting = [index for index in np.argsort(-costs, kind="stable").tolist() if index not in results]
    job.note("Runs to do: %d. Already stored: %d.", len(waiting), len(results))
    shares, stopped = np.zeros(len(runs)), threading.Event()

    def work(index: int) -> None:
        def progress(share: float) -> None:
            if stopped.is_set():
                raise KeyboardInterrupt
            shares[index] = share
            job.progress(float(np.average(shares, weights=costs)))

        run = runs[index]
        try:
            results[index] = result = stored(keys[index], run, replace(job, progress=progress))
        except KeyboardInterrupt:
            stopped.set()  # Only the main thread gets Ctrl-C.
            raise
        job.note(
            "[%d/%d] %s %s, run %d: %.1f%% at epoch %d", len(results), len(runs),
            run.task.corpus.name, run.settings.variant, run.repeat + 1, 100 * result.accuracy, result.epoch,
        )  # fmt: skip

    try:  # The kernels release the GIL, so threads run at full speed and share the data.
        map_in_threads(work, waiting, job.n_jobs if job.device == "cpu" else 1)
    finally:
        stopped.set()
    return [results[index] for index in range(len(runs))]


def _result(key: Any, run: Run, job: Job) -> Result:
    """joblib stores it under `key` alone, since hashing a run's rows again at each call would be slow."""
    return perform(run, job)


def _cost(run: Run) -> float:
    corpus = run.task.corpus
    return float((corpus.examples.tokens.lengths[corpus.parts == TRAIN] + _ROW_COST).sum())


def _key(run: Run, device: str) -> str:
    return repr([run.task.fingerprint, asdict(run.settings), run.seed, run.repeat, device, _code_fingerprint(_PACKAGE)])


@cache
def _code_fingerprint(package: Path) -> str:
    """Of the whole package, so that no list of modules can go stale, and of what draws and computes its numbers."""
    sources = [file.read_bytes() for file in sorted(package.rglob("*.py"))]
    return joblib.hash([sources, version("numpy"), version("numba")])
