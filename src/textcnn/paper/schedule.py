"""Many runs at once. Each result is stored under a name that follows from everything that decides it."""

import json
import threading
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path

import joblib
import numpy as np

from textcnn._utils.files import replacing
from textcnn._utils.threads import thread_count
from textcnn.paper.corpus import TRAIN
from textcnn.paper.downloads import paper_folder
from textcnn.paper.protocol import Result, Run, perform
from textcnn.training.loop import Job

_TRAINING_CODE = ("**/*.py",)
_ROW_COST = 5  # In tokens: what a row costs in a step apart from its words.


def results_of(runs: Sequence[Run], job: Job) -> list[Result]:
    """In the runs' order. Stored results are reused; the other runs start longest first, so that no core ends idle."""
    paths = [_path(run, job.device) for run in runs]
    results = {index: result for index, path in enumerate(paths) if (result := _stored(path))}
    costs = np.array([0 if index in results else _cost(run) for index, run in enumerate(runs)])
    waiting = [index for index in np.argsort(-costs, kind="stable").tolist() if index not in results]
    job.note("Runs to do: %d. Already stored: %d.", len(waiting), len(results))
    threads = thread_count(job.n_jobs)
    workers = max(1, min(threads, len(waiting))) if job.device == "cpu" else 1
    shares, stopped = np.zeros(len(runs)), threading.Event()

    def work(index: int) -> tuple[int, Result]:
        def progress(share: float) -> None:
            if stopped.is_set():
                raise KeyboardInterrupt
            shares[index] = share
            job.progress(float(np.average(shares, weights=costs)))

        result = perform(runs[index], replace(job, n_jobs=threads // workers, progress=progress))
        with replacing(paths[index]) as draft:
            draft.write_text(json.dumps(asdict(result)))
        return index, result

    _folder().mkdir(parents=True, exist_ok=True)
    # The kernels release the GIL, so threads run at full speed and share the data.
    parallel = joblib.Parallel(workers, backend="threading", return_as="generator_unordered")
    try:
        for index, result in parallel(map(joblib.delayed(work), waiting)):
            results[index], run = result, runs[index]
            job.note(
                "[%d/%d] %s %s, run %d: %.1f%% at epoch %d", len(results), len(runs),
                run.task.corpus.name, run.settings.variant, run.repeat + 1, 100 * result.accuracy, result.epoch,
            )  # fmt: skip
    finally:
        stopped.set()
    return [results[index] for index in range(len(runs))]


def _cost(run: Run) -> float:
    corpus = run.task.corpus
    return float((corpus.examples.tokens.lengths[corpus.parts == TRAIN] + _ROW_COST).sum())


def _folder() -> Path:
    return paper_folder() / "runs"


def _path(run: Run, device: str) -> Path:
    key = json.dumps([run.task.fingerprint, asdict(run.settings), run.seed, run.repeat, device, _code_fingerprint()])
    return _folder() / f"{joblib.hash(key)}.json"


@cache
def _code_fingerprint() -> str:
    package = Path(__file__).parents[1]
    return joblib.hash([file.read_bytes() for pattern in _TRAINING_CODE for file in sorted(package.glob(pattern))])


def _stored(path: Path) -> Result | None:
    try:
        return Result(**json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None
