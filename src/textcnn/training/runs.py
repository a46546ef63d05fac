"""Training the network once for each split of the rows, side by side where there are cores for it."""

from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from textcnn._utils.threads import map_in_threads
from textcnn.backends import Examples
from textcnn.settings import Settings
from textcnn.training.dataset import TrainingRows
from textcnn.training.loop import Job, Outcome, train
from textcnn.weights import Weights


@dataclass(frozen=True)
class Run:
    kept: np.ndarray  # bool (rows,): the rows to train on
    held: TrainingRows | None  # Those to check it on,
    dev: Examples | None  # and their tokens.
    seed: Any


def train_runs(
    start: Weights, examples: Examples, copies: int, runs: list[Run], settings: Settings, job: Job
) -> list[Outcome]:
    """The first run's dev rows choose the epoch, and the other runs train to that one.

    It is usually the last, so they start at once, and begin again if it is not. Ctrl-C returns the first alone.
    """
    outcomes: dict[int, Outcome] = {}
    shares, interrupted = np.zeros(len(runs)), False

    def chosen_epoch() -> int | None:
        return outcomes[0].best_epoch if 0 in outcomes else settings.epochs

    def perform(number: int) -> None:
        nonlocal interrupted
        run, epochs = runs[number], chosen_epoch() if number else None

        def progress(share: float) -> None:
            if interrupted and not number:
                raise KeyboardInterrupt
            if number and (interrupted or epochs != chosen_epoch()):
                raise CancelledError
            shares[number] = share
            job.progress(float(shares.mean()))

        own = replace(job, progress=progress, quiet=job.quiet or number > 0)
        try:
            with suppress(CancelledError):
                rng, rows = np.random.default_rng(run.seed), np.flatnonzero(run.kept).astype(np.int32)
                outcomes[number] = train(start, examples, run.dev, settings, rng, own, epochs, copies, rows)
                interrupted |= outcomes[number].interrupted
        except BaseException:
            interrupted = True
            raise

    try:
        waiting = list(range(len(runs)))
        while waiting and not interrupted:
            map_in_threads(perform, waiting, job.n_jobs if job.device == "cpu" else 1)
            waiting = [n for n in waiting if n not in outcomes or outcomes[n].best_epoch != chosen_epoch()]
    except KeyboardInterrupt:
        interrupted = True
    if 0 not in outcomes:
        raise KeyboardInterrupt
    return [replace(outcomes[0], interrupted=True)] if interrupted else [outcomes[n] for n in range(len(runs))]
