"""A search for better settings within a time limit."""

from collections.abc import Collection
from dataclasses import replace
from time import monotonic
from typing import Any

import numpy as np

from textcnn.errors import TextCNNError, needs_extra
from textcnn.model import Model
from textcnn.settings import Settings
from textcnn.targets import is_among
from textcnn.training.dataset import TrainingRows
from textcnn.training.fit import fit
from textcnn.training.holdout import dev_splits
from textcnn.training.loop import Job
from textcnn.training.recipe import rate_for
from textcnn.vectors.embedding import Embedding

_WIDTHS = ["1,2", "1,2,3", "1,2,3,4", "1,2,3,5", "2,3,4", "3,4,5"]


class _OutOfTime(Exception):
    pass


def tune(
    rows: TrainingRows, settings: Settings, embedding: Embedding, seconds: float, job: Job,
    dev: TrainingRows | None, fixed: Collection[str],
) -> dict[str, Any]:  # fmt: skip
    """The changes to `settings` that did best on dev rows: none, unless some beat them. Names in `fixed` are left.

    The search stops early enough for the model to be trained with the result within `seconds` too.
    """
    deadline = monotonic() + seconds
    with needs_extra("tune"):
        import optuna

    final_cost = 1.3  # The last training, in trials. It has one more run for each split.
    if dev is None:
        if not (splits := dev_splits(rows, settings, np.random.default_rng(job.seed))):
            raise TextCNNError("Tuning needs dev rows. Give more rows, a larger --dev-fraction, or --dev.")
        final_cost += len(splits)
        rows, dev = rows.take(np.flatnonzero(splits[0].train)), rows.take(np.flatnonzero(splits[0].test))
    start: dict[str, Any] = {
        "filter_widths": ",".join(map(str, settings.filter_widths)),
        "num_filters": settings.num_filters,
        "learning_rate": rate_for(settings),
        "vector_rate": settings.vector_rate,
        "dropout": settings.dropout,
        "token_dropout": settings.token_dropout,
    }
    rate = rate_for(settings)
    space = {
        "filter_widths": optuna.distributions.CategoricalDistribution(sorted({*_WIDTHS, start["filter_widths"]})),
        "num_filters": optuna.distributions.IntDistribution(-(-settings.num_filters // 2), 2 * settings.num_filters),
        "learning_rate": optuna.distributions.FloatDistribution(rate / 4, rate * 3, log=True),
        "vector_rate": optuna.distributions.FloatDistribution(0.02, 2, log=True),
        "dropout": optuna.distributions.FloatDistribution(0.1, 0.7),
        "token_dropout": optuna.distributions.FloatDistribution(0, 0.3),
    }
    space = {name: values for name, values in space.items() if name not in fixed}
    best: dict[str, Any] = {}
    best_score, best_cost, began = -np.inf, 0.0, 0.0

    def watch(share: float) -> None:
        now = monotonic()
        job.progress(1 - max(0.0, deadline - now) / seconds)
        if now + final_cost * max(best_cost, now - began) > deadline:
            raise _OutOfTime

    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=job.seed))
        study.enqueue_trial({name: start[name] for name in space})
        while True:
            trial, began = study.ask(space), monotonic()
            changes = {name: _setting(value) for name, value in trial.params.items()} if trial.number else {}
            try:
                model = fit(
                    rows, replace(settings, **changes), replace(job, progress=watch, quiet=True), dev, None, embedding
                )
            except _OutOfTime:
                return best
            except (TextCNNError, MemoryError) as error:
                if not trial.number:
                    raise
                job.note("Trial %d failed: %s", trial.number + 1, error)
                study.tell(trial, state=optuna.trial.TrialState.FAIL)
                if monotonic() + final_cost * best_cost > deadline:
                    return best
                continue
            score, summary = _score(model, dev, job)
            study.tell(trial, score)
            job.note("Trial %d: dev %s", trial.number + 1, summary)
            if score > best_score:
                best, best_score, best_cost = changes, score, monotonic() - began
    finally:
        optuna.logging.set_verbosity(verbosity)


def _score(model: Model, dev: TrainingRows, job: Job) -> tuple[float, str]:
    """Higher is better."""
    decisions = model.decide(dev.texts, n_jobs=job.n_jobs, device=job.device)
    if decisions.value is not None:
        error = float(np.average(abs(decisions.value - dev.targets.values), weights=dev.weights))
        return -error, f"MAE {error:.4g}"
    accuracy = float(np.average(is_among(decisions.best[:, 0], dev.targets.rows), weights=dev.weights))
    return accuracy, f"{accuracy:.2%}"


def _setting(value: Any) -> Any:
    """Rounded, so that it can be typed."""
    if isinstance(value, str):
        return tuple(map(int, value.split(",")))
    return float(f"{value:.2g}") if isinstance(value, float) else value
