"""The one training loop: order, rates and seeds for a backend, and the best epoch by dev data."""

import logging
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from textcnn._utils.spill import is_large
from textcnn._utils.threads import map_in_threads
from textcnn.backends import Examples, Steps, open_scorer, open_trainer
from textcnn.backends.precision import precision_for
from textcnn.errors import TextCNNError
from textcnn.model import Epoch
from textcnn.ragged import Ragged
from textcnn.settings import Settings
from textcnn.weights import Weights

logger = logging.getLogger(__name__)

WARM_UP = 0.1  # Adam's rate rises over this share of the steps, then falls to zero. Adadelta's is constant.
_NOTE_SECONDS = 1, 60  # The time between two notes doubles from the first to the second.
_CALL_TOKENS = 100_000  # Between two calls of the trainer, Python shows progress and notices Ctrl-C.
# Data on disk reaches the trainer in parts of this many tokens. A part is made of random runs of rows, which are quick
# to read, and is then shuffled. With thousands of runs in it, even a file that is sorted by label is well mixed.
_PART_TOKENS, _RUN_ROWS = 4_000_000, 16


@dataclass(frozen=True)
class Job:
    """How to run, as opposed to what to train."""

    seed: int = 0
    n_jobs: int | None = None
    device: str = "cpu"
    progress: Callable[[float], None] = lambda share: None
    quiet: bool = False

    def part(self, start: float, end: float) -> Job:
        """For the work between two shares of the whole."""
        return replace(self, progress=lambda share: self.progress(start + share * (end - start)))

    def note(self, message: str, *values: object) -> None:
        if not self.quiet:
            logger.info(message, *values)


@dataclass(frozen=True)
class Outcome:
    weights: Weights  # Of the best epoch, ready for prediction; vectors only for `tokens`.
    tokens: np.ndarray  # Rising ids, among them all that occur in the examples.
    curve: tuple[Epoch, ...]
    best_epoch: int
    dev_logits: np.ndarray | None
    interrupted: bool = False

    def whole(self, start: Weights) -> Weights:
        """The trained weights with the whole vocabulary, in the start's precision."""
        vectors = start.vectors.copy()
        with np.errstate(over="ignore"):
            vectors[self.tokens] = self.weights.vectors
        return _finite(replace(self.weights, vectors=vectors))


def train(
    start: Weights, examples: Examples, dev: Examples | None, settings: Settings, rng: np.random.Generator, job: Job,
    stop_after: int | None = None, copies: int = 1, rows: np.ndarray | None = None,
) -> Outcome:  # fmt: skip
    """`settings` has its epochs and rate filled in. Ctrl-C after the first epoch returns the best so far.

    The `dev` rows choose the epoch, unless `stop_after` does.
    `examples` may hold several `copies` of the rows, one after another; an epoch takes each row from a random one.
    If `rows` are given, it takes only those.
    """
    assert settings.epochs and settings.learning_rate
    tokens, start, examples, dev = _narrowed(start, examples, dev)
    in_parts = is_large(examples.tokens.ids.nbytes)
    loaded = examples.take(np.arange(1)) if in_parts else examples
    trainer = open_trainer(start, loaded, settings, job.n_jobs, job.device)
    size, epochs = settings.batch_size, stop_after or settings.epochs
    stride = len(examples) // copies
    rows = np.arange(stride) if rows is None else rows
    steps = -(-len(rows) // size)
    step_tokens = size * (len(examples.tokens.ids) / len(examples) + 1)
    at_once = max(1, int((_PART_TOKENS if in_parts else _CALL_TOKENS) / step_tokens))
    curve: list[Epoch] = []
    best: Outcome | None = None
    notes, copy_at = _Notes(job), 0.0
    try:
        for epoch in range(epochs):
            order = _in_random_runs(rows, rng) if in_parts else rng.permutation(rows)
            seeds = rng.integers(2**32, size=steps, dtype=np.uint32)
            if copies > 1:
                order += stride * rng.integers(copies, size=len(rows))
            rates = np.full(steps, settings.learning_rate)
            if settings.optimizer == "adam":
                done = (epoch * steps + np.arange(steps) + 0.5) / (settings.epochs * steps)
                rates *= np.minimum(done / WARM_UP, (1 - done) / (1 - WARM_UP))
            loss = 0.0
            for first in range(0, steps, at_once):
                last = min(first + at_once, steps)
                chosen = order[first * size : last * size]
                if in_parts:
                    trainer.load(examples.take(np.sort(chosen)))
                    chosen = rng.permutation(len(chosen))
                loss += trainer.run(Steps(chosen, rates[first:last], seeds[first:last])) / steps
                if not np.isfinite(loss):
                    raise _diverged()
                job.progress((epoch * steps + last) / (epochs * steps))
            if (stop_after or not dev) and epoch + 1 < epochs and time.monotonic() < copy_at:
                curve.append(Epoch(loss, None))  # Only Ctrl-C could want this epoch's weights, so few are copied.
                notes.epoch(epoch + 1, epochs, curve[-1])
                continue
            weights, copy_at = trainer.weights(), time.monotonic() + 0.1
            # Dropout is unscaled in training, so the output weights shrink for prediction, as in the paper.
            weights = _finite(replace(weights, output=weights.output * np.float32(1 - settings.dropout)))
            logits, score = _on_dev(weights, dev, job) if dev else (None, None)
            curve.append(Epoch(loss, score))
            notes.epoch(epoch + 1, epochs, curve[-1])
            top = max(earlier.dev_score or 0 for earlier in curve)
            # As Adam's rate falls, later epochs tend to be better, so an earlier one must win by more than chance.
            margin = _chance(top, len(dev)) if dev and settings.optimizer == "adam" else 0
            if stop_after or (score or 0) >= top - margin:
                best = Outcome(weights, tokens, (), epoch + 1, logits)
    except KeyboardInterrupt:
        if best is None:
            raise
        return replace(best, curve=tuple(curve), interrupted=True)
    assert best is not None
    return replace(best, curve=tuple(curve))


def _in_random_runs(rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    order = np.roll(rows, rng.integers(len(rows)))
    runs = order[: len(rows) - len(rows) % _RUN_ROWS].reshape(-1, _RUN_ROWS)
    rng.shuffle(runs.view(f"V{runs.itemsize * _RUN_ROWS}")[:, 0])  # In place, with each run as one item.
    return order


class _Notes:
    """Every epoch is logged, but only a few of a long training at the level that the command line shows."""

    def __init__(self, job: Job) -> None:
        self._job, self._seconds, self._due = job, _NOTE_SECONDS[0], 0.0

    def epoch(self, number: int, epochs: int, epoch: Epoch) -> None:
        now, level = time.monotonic(), logging.DEBUG
        self._due = self._due or now + self._seconds  # The first epoch's time may have gone into compiling.
        if now >= self._due:
            self._seconds = min(2 * self._seconds, _NOTE_SECONDS[1])
            self._due, level = now + self._seconds, logging.INFO
        if not self._job.quiet:
            dev = "" if epoch.dev_score is None else f", dev {epoch.dev_score:.2%}"
            logger.log(level, "Epoch %d of %d: loss %.4f%s", number, epochs, epoch.loss, dev)


def _chance(accuracy: float, rows: int) -> float:
    """Standard errors enough that the luckiest of several epochs seldom reaches them, and at least two rows."""
    return max(2.5 * (accuracy * (1 - accuracy) / rows) ** 0.5, 2.001 / rows)


def _narrowed(
    start: Weights, examples: Examples, dev: Examples | None
) -> tuple[np.ndarray, Weights, Examples, Examples | None]:
    """Renumber the tokens that occur, so that the optimiser keeps nothing for the rest of a large vocabulary."""
    # The new ids of very many tokens would take more room than could be saved.
    if len(examples.tokens.ids) > 3 * start.vectors.size or is_large(examples.tokens.ids.nbytes):
        return np.arange(len(start.vectors)), replace(start, vectors=start.vectors.astype(np.float32)), examples, dev
    occurs = np.zeros(len(start.vectors), bool)
    for part in filter(None, (examples, dev)):
        occurs[part.tokens.ids] = True
    occurs[max(examples.blank, 0)] = True
    tokens, number = np.flatnonzero(occurs), np.cumsum(occurs, dtype=np.int32) - 1

    def renumbered(part: Examples) -> Examples:
        blank = int(number[part.blank]) if part.blank >= 0 else -1
        return replace(part, tokens=Ragged(number[part.tokens.ids], part.tokens.offsets), blank=blank)

    narrow = replace(start, vectors=start.vectors[tokens].astype(np.float32))
    return tokens, narrow, renumbered(examples), renumbered(dev) if dev else None


def _on_dev(weights: Weights, dev: Examples, job: Job) -> tuple[np.ndarray, float]:
    """Logits, and the weighted share of rows whose likeliest class is a true one."""
    scorer = open_scorer(weights, job.device, precision_for(weights))
    blocks = [dev.tokens.span(first, first + 1024) for first in range(0, len(dev), 1024)]
    logits = np.concatenate(map_in_threads(scorer.logits, blocks, job.n_jobs))
    return logits, float(np.average(dev.targets.share_of(logits.argmax(axis=1)), weights=dev.row_weights))


def _finite(weights: Weights) -> Weights:
    if not weights.is_finite():
        raise _diverged()
    return weights


def _diverged() -> TextCNNError:
    return TextCNNError("Training diverged: the weights or the loss overflowed. Lower the learning rate.")
