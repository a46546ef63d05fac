"""From labelled rows to a calibrated model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from textcnn._utils.threads import map_in_threads
from textcnn.backends import Examples, check_device
from textcnn.errors import TextCNNError
from textcnn.heads import Score
from textcnn.model import Model, Record
from textcnn.model.model import report_cuts, shortened
from textcnn.ngrams.fitting import NgramFitter
from textcnn.ngrams.lookup import NgramScorer
from textcnn.ngrams.table import ID_BITS, Ngrams
from textcnn.settings import Settings
from textcnn.targets import is_among
from textcnn.training.augmentation import with_typos
from textcnn.training.calibration import Calibration, HeldOut, calibration_for
from textcnn.training.dataset import TrainingRows
from textcnn.training.familiarity import familiarity_of
from textcnn.training.holdout import dev_splits
from textcnn.training.initial import Initial, new_model, seeded_embedding
from textcnn.training.loop import Job, Outcome
from textcnn.training.recipe import adapted
from textcnn.training.runs import Run, train_runs
from textcnn.training.warm_start import continued_model, continued_settings
from textcnn.training.weighting import moderated
from textcnn.vectors.embedding import Embedding

MAX_TYPO_TOKENS = 2_000_000  # Larger data gets no copies with typos.


class Interrupted(KeyboardInterrupt):
    """Ctrl-C in training, with the best model so far."""

    def __init__(self, model: Model) -> None:
        self.model = model


@dataclass(frozen=True)
class Trained:
    """A model before calibration, and what it made of its dev rows, if it had any."""

    model: Model
    held_out: HeldOut | None
    earlier: Calibration  # The typical one, or that of a warm start's model,
    min_dev_rows: float  # which is kept if there are fewer held-out rows than this.
    interrupted: bool = False

    def calibrated(self, held_out: HeldOut | None, job: Job) -> Model:
        """Raises `Interrupted`, with the model, after a Ctrl-C here or in training."""
        calibration, interrupted = self.earlier, self.interrupted
        try:
            if held_out and len(held_out) >= self.min_dev_rows:
                calibration = calibration_for(held_out)
        except KeyboardInterrupt:
            interrupted = True
        if held_out:
            job.note("%s", _dev_summary(calibration, held_out))
        model = calibration.applied(self.model)
        if interrupted:
            raise Interrupted(model)
        return model


def settings_for(rows: TrainingRows, given: dict[str, Any], start: Model | None = None) -> Settings:
    """The `given` settings that are not None. The others are the preset's for these rows, or those of `start`."""
    if start:
        return continued_settings(start, given)
    return Settings.of(classes=rows.targets.labels.classes, rows=len(rows), **given)


def fit(
    rows: TrainingRows, settings: Settings, job: Job,
    dev: TrainingRows | None = None, start: Model | None = None, embedding: Embedding | None = None,
) -> Model:  # fmt: skip
    """Train anew, or on from `start`. An `embedding` that was made for these rows saves making it again."""
    check_device(job.device)
    if dev and (strangers := dev.targets.labels.names[len(rows.targets.labels) :]):
        raise TextCNNError(f"The dev rows have labels that the training rows lack: {strangers}.")
    if rows.teachers or rows.unlabelled is not None:
        from textcnn.training.distillation import distil  # It trains its students with `train_model`.

        return distil(rows, settings, job, dev, start, embedding)
    trained = train_model(rows, settings, job, dev, start, embedding)
    return trained.calibrated(trained.held_out, job)


def train_model(
    rows: TrainingRows, settings: Settings, job: Job,
    dev: TrainingRows | None = None, start: Model | None = None, embedding: Embedding | None = None,
) -> Trained:  # fmt: skip
    """All but calibration. With no `dev` rows and a `dev_fraction` of 0, it is one run on all the rows."""
    # Initialise.
    rng = np.random.default_rng(job.seed)
    if start:
        initial = continued_model(start, rows, settings, job)
    else:
        initial = new_model(rows, settings, embedding or seeded_embedding(rows, settings, job), rng)
    embedding = initial.embedding
    source = "auto" if settings.vectors == "auto" else embedding.source
    settings = replace(settings, embedding_dim=initial.weights.dim, vectors=source)

    # Tokenize.
    examples = _examples(rows, embedding, settings, job)
    if not len(examples.tokens.ids):
        raise TextCNNError("Every text is empty, so there is nothing to learn from. Is it the right column?")
    familiarity = familiarity_of(embedding.tokenizer, examples.tokens, rows.targets.rows, job.seed)

    # Split.
    runs = _runs(rows, examples, dev, initial, settings, rng, job)

    # Train the network. The first run chooses the epoch, and the last gives the model.
    copies = list(map(initial.prepared, _with_typo_copies(examples, rows, embedding, settings, rng, job)))
    schedule = adapted(settings, int(runs[0].kept.sum()), initial.rate_scale)
    outcomes = train_runs(initial.weights, Examples.join(copies), len(copies), runs, schedule, job)
    interrupted, checked = outcomes[0].interrupted, [run for run in runs[: len(outcomes)] if run.dev]

    # Fit the n-gram weights: without each run's dev rows, for those, and on all rows for the model.
    try:
        tables = _ngram_tables(copies[0], rows, [run.kept for run in checked], initial, settings, rng, job)
    except KeyboardInterrupt:
        tables, interrupted = [initial.ngrams] * (len(checked) + 1), True

    weights = outcomes[-1].whole(initial.weights)
    record = Record(
        embedding.source, embedding.revision, embedding.coverage, max(len(rows), initial.rows), 0, job.seed,
        outcomes[0].curve, outcomes[0].best_epoch, class_weight=rows.class_weight,
    )  # fmt: skip
    model = Model(
        embedding.tokenizer, weights, rows.targets.labels, settings, record, tables[-1], initial.calibration.head,
        initial.origins_after(weights, outcomes[-1].tokens),
        familiarity=initial.familiarity_after(familiarity, len(rows)),
    )  # fmt: skip
    held_out = HeldOut.join(list(map(_held_out, checked, outcomes, tables, strict=False))) if checked else None
    return Trained(model, held_out, initial.calibration, initial.min_dev_rows, interrupted)


def _runs(
    rows: TrainingRows, examples: Examples, dev: TrainingRows | None,
    initial: Initial, settings: Settings, rng: np.random.Generator, job: Job,
) -> list[Run]:  # fmt: skip
    """One for each split; and one on all the rows, if there is no split or the rows are few enough to train again."""

    def run(kept: np.ndarray, held: TrainingRows | None, checked_on: Examples | None) -> Run:
        return Run(np.append(kept, np.ones(len(initial.replay or ()), bool)), held, checked_on, rng.integers(2**32))

    if dev:
        return [run(np.ones(len(rows), bool), dev, _examples(dev, initial.embedding, settings, job))]
    splits = [(split.train, np.flatnonzero(split.test)) for split in dev_splits(rows, settings, rng)]
    runs = [run(kept, rows.take(held), examples.take(held)) for kept, held in splits]
    if not runs or len(rows) <= settings.recipe.refit_rows:
        runs.append(run(np.ones(len(rows), bool), None, None))
    return runs


def _ngram_tables(
    examples: Examples, rows: TrainingRows, subsets: list[np.ndarray],
    initial: Initial, settings: Settings, rng: np.random.Generator, job: Job,
) -> Sequence[Ngrams | None]:  # fmt: skip
    """One for each subset of the examples. The last is for all of them."""
    if not (subsets and subsets[-1].all()):
        subsets = [*subsets, np.ones(len(examples), bool)]
    if not settings.ngrams or initial.embedding.tokenizer.size >= 2**ID_BITS:
        return [None] * len(subsets)
    fitter = NgramFitter(examples, rows.distinct, initial.weights.classes, settings.ngrams, rng)
    return map_in_threads(lambda subset: initial.joined(fitter.fit(subset)), subsets, job.n_jobs)


def _held_out(run: Run, outcome: Outcome, ngrams: Ngrams | None) -> HeldOut:
    assert run.held and run.dev and outcome.dev_logits is not None
    scores = np.zeros_like(outcome.dev_logits)
    if ngrams:
        NgramScorer(ngrams, scores.shape[1]).add_to(scores, run.dev.tokens)
    return HeldOut(outcome.dev_logits, scores, run.held.targets, run.held.weights)


def _examples(rows: TrainingRows, embedding: Embedding, settings: Settings, job: Job) -> Examples:
    tokens, cut = shortened(embedding.tokenizer.encode(rows.texts, job.n_jobs), settings.max_length)
    report_cuts(cut, settings.max_length)
    targets, soft = rows.targets, rows.targets.soft
    return Examples(
        tokens, soft.classes if soft else targets.rows, moderated(rows.weights), targets.labels.multi_label,
        embedding.tokenizer.unknown, soft.shares if soft else None,
    )  # fmt: skip


def _with_typo_copies(
    clean: Examples, rows: TrainingRows, embedding: Embedding, settings: Settings, rng: np.random.Generator, job: Job
) -> list[Examples]:
    copies = [clean]
    for _ in range(settings.recipe.typo_copies if len(clean.tokens.ids) <= MAX_TYPO_TOKENS else 0):
        tokens = embedding.tokenizer.encode(with_typos(rows.texts, rng), job.n_jobs)
        copies.append(replace(clean, tokens=shortened(tokens, settings.max_length)[0]))
    return copies


def _dev_summary(calibration: Calibration, dev: HeldOut) -> str:
    probabilities, head, rows = calibration.probabilities(dev), calibration.head, f"{len(dev):,} held-out rows"
    if isinstance(head, Score):
        return (
            f"On {rows}, the mean absolute error is {abs(head.values(probabilities) - dev.targets.values).mean():.3g}."
        )
    right = is_among(probabilities.argmax(axis=1), dev.targets.rows)
    if head.multi_label:
        labelled = dev.targets.rows.lengths > 0
        return (
            f"On {rows}, the likeliest label is right for {right.sum() / max(labelled.sum(), 1):.1%} of those with one."
        )
    return f"On {rows}, accuracy is {right.mean():.1%}."
