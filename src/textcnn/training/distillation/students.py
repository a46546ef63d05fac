"""Training a student on real labels and pseudo-labels, and checking it on real labels alone."""

import logging
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn._utils.threads import map_in_threads, serial_blas
from textcnn.heads import Score
from textcnn.model import Model
from textcnn.model.model import report_cuts, shortened
from textcnn.settings import Settings
from textcnn.targets import SINGLE
from textcnn.training.calibration import HeldOut, calibration_for
from textcnn.training.dataset import TrainingRows
from textcnn.training.distillation.labellers import Fold, Mixer, Refiner, labelled_by_names
from textcnn.training.distillation.pool import (
    are_class_names,
    class_descriptions,
    is_large,
    spans_of,
    within_limits,
    without,
)
from textcnn.training.distillation.probe import Probe
from textcnn.training.distillation.refinement import ngram_presence
from textcnn.training.distillation.teachers import chosen
from textcnn.training.distillation.views import View, bag_of, joined, standardized
from textcnn.training.fit import Interrupted, Trained, fit, train_model
from textcnn.training.holdout import dev_splits
from textcnn.training.initial import seeded_embedding
from textcnn.training.loop import Job
from textcnn.training.recipe import adapted
from textcnn.training.splits import Split
from textcnn.vectors.embedding import Embedding

# The student is dropped if the labels alone get more held-out rows right, by more than this. A fixed number suits
# every size: few labels measure little and have most to gain, and many labels the reverse.
_ALLOWANCE = 3
# A student sees about this many texts, in at least 3 epochs; twice as many with a teacher, whose labels are cleaner.
_STUDENT_TEXTS = 40_000


@dataclass(frozen=True)
class _Trainer:
    """Trains uncalibrated models. Unless they are warm starts, they all share one vocabulary."""

    settings: Settings
    start: Model | None
    embedding: Embedding
    student_texts: int

    def on(self, rows: TrainingRows, job: Job, **changes: Any) -> Trained:
        settings = replace(self.settings, dev_fraction=0, **changes)
        trained = train_model(rows, settings, replace(job, quiet=True), None, self.start, self.embedding)
        if trained.interrupted:
            raise KeyboardInterrupt
        return trained

    def student(self, parts: list[TrainingRows], job: Job, **changes: Any) -> Trained:
        """A row whose source is unknown or -1 is a text of its own."""
        sources = np.concatenate([np.full(len(part), -1) if part.sources is None else part.sources for part in parts])
        rows = TrainingRows.join(parts, np.where(sources < 0, sources.max() + 1 + np.arange(len(sources)), sources))
        if not self.settings.epochs:
            usual = adapted(self.settings, len(rows)).epochs or 0
            changes["epochs"] = max(3, min(round(self.student_texts / len(rows)), max(usual, 12)))
        return self.on(replace(rows, weights=rows.weights / rows.weights.mean()), job, **changes)

    def word_view(self, texts: pa.LargeStringArray, labelled: int, job: Job) -> View:
        tokens = self.embedding.tokenizer.encode(texts, job.n_jobs)
        sums = bag_of(tokens, len(self.embedding.vectors)) @ self.embedding.vectors.astype(np.float32)
        return View.of(sums, labelled, job.n_jobs)

    def finished(self, model: Model, rows: int, teaching: dict[str, Any]) -> Model:
        """With the settings as they were given, and a record that counts the real rows only."""
        given = {name: getattr(self.settings, name) for name in ("dev_fraction", "epochs", "ngrams")}
        record = replace(model.record, rows=max(rows, self.start.record.rows if self.start else 0), teaching=teaching)
        return replace(model, settings=replace(model.settings, **given), record=record)


def distil(
    rows: TrainingRows, settings: Settings, job: Job,
    dev: TrainingRows | None = None, start: Model | None = None, embedding: Embedding | None = None,
) -> Model:  # fmt: skip
    """`fit` for rows that have been through `with_teaching`."""
    if dev and rows.unlabelled is not None:
        rows = replace(rows, unlabelled=without(rows.unlabelled, dev.texts))
    if start and not rows.targets.counts.all():
        job.note("Only the labels are used: pseudo-labels would leave out the model's classes that have no row here.")
        return fit(replace(rows, unlabelled=None, teachers=()), settings, job, dev, start, embedding)
    if start:
        embedding = Embedding(start.tokenizer, start.weights.vectors)
    embedding = embedding or seeded_embedding(rows, settings, job)
    trainer = _Trainer(settings, start, embedding, _STUDENT_TEXTS * (2 if rows.teachers else 1))
    with serial_blas(), _cuts_reported_once(rows, trainer, job):
        if rows.teachers and are_class_names(rows) and rows.unlabelled:
            return _from_class_names(rows, dev, trainer, job)
        return _from_labels(replace(rows, teachers=chosen(rows, job)), dev, trainer, job)


def _from_class_names(rows: TrainingRows, dev: TrainingRows | None, trainer: _Trainer, job: Job) -> Model:
    pool, names = rows.unlabelled, class_descriptions(rows)
    assert pool is not None
    vectors = _encoded(rows, pa.concat_arrays([names, pool]), job.part(0, 0.95))[-1]
    view = View.of(vectors[len(names) :], 0, job.n_jobs)
    presence = ngram_presence(trainer.embedding.tokenizer.encode(pool, job.n_jobs), len(names))
    pseudo = labelled_by_names(rows, vectors[: len(names)], pool, view, presence)
    described = replace(rows, texts=names.take(rows.targets.rows.ids))
    student = trainer.student([described, pseudo], job.part(0.95, 1))
    model = student.calibrated(HeldOut.of(student.model, dev, job) if dev else None, job)
    if not dev:
        job.note(
            "This model was taught from class names alone, so its accuracy and its confidence are not yet checked "
            "against real labels. `textcnn suggest` picks rows to label."
        )
    return trainer.finished(model, len(rows), _record(rows, len(pool), 0) | {"class_names_only": True})


def _from_labels(rows: TrainingRows, dev: TrainingRows | None, trainer: _Trainer, job: Job) -> Model:
    """Every step is repeated for each split, without its held-out rows, and then on all rows for the model."""
    rng, teacher_share = np.random.default_rng([job.seed, 3]), 0.75 if rows.teachers else 0.1
    real, splits = _splits(rows, dev, trainer.settings, rng)
    held = [real.take(np.flatnonzero(split.test)) for split in splits]
    masks = [split.train for split in splits] + [np.arange(len(real)) < len(rows)] * (dev is None)
    read = rng.permutation(len(real))  # The labelled rows that the teacher reads, if they are too many.
    read = read[: within_limits(real.texts.take(read))]
    labeller = _labeller(real.take(read), rows, trainer, job.part(0, teacher_share))
    if labeller is None:
        return _labels_alone(rows, dev, trainer, job.part(teacher_share, 1))
    spans = int((labeller.cut_from >= 0).sum()) if isinstance(labeller, Mixer) else 0
    teaching = _record(rows, len(labeller.texts) - spans, spans)
    job.note("Training on %s labelled rows and %s pseudo-labels.", f"{len(rows):,}", f"{len(labeller.texts):,}")

    def from_labels(mask: np.ndarray, job: Job) -> tuple[Trained, Fold]:
        plain, kept = trainer.on(real.take(np.flatnonzero(mask)), job), mask[read]
        own = labeller.rows.take(np.flatnonzero(kept))
        probe = Probe.fit(labeller.labelled_vectors[kept], own.targets, own.weights)
        return plain, Fold(kept, plain.earlier.applied(plain.model), probe)

    job = job.part(teacher_share, 1)
    plains, folds = zip(*_side_by_side(from_labels, masks, job.part(0, 0.25)), strict=True)
    plain_held = [HeldOut.of(plain.model, part, job) for plain, part in zip(plains, held, strict=False)]
    scored = [_scored(labeller, fold, split.test[read], job) for fold, split in zip(folds, splits, strict=False)]
    weighing: Any = labeller.weighed([each for each in scored if each])

    def from_pseudo_labels(number: int, job: Job) -> Trained:
        parts = [real.take(np.flatnonzero(masks[number])), labeller.pseudo_labelled(folds[number], weighing, job)]
        if not spans or trainer.start:
            return trainer.student(parts, job)
        # The real rows go in twice, to hold their own among the spans. Whatever is counted comes from them alone.
        student, plain = trainer.student([parts[0], *parts], job, ngrams=0), plains[number].model
        return replace(student, model=replace(student.model, ngrams=plain.ngrams, familiarity=plain.familiarity))

    def calibrated(trained: Trained, parts: list[HeldOut], used: bool) -> Model:
        model = trained.calibrated(HeldOut.join(parts) if parts else None, job)
        return trainer.finished(model, len(rows), teaching | {"used": used})

    try:
        students = _side_by_side(from_pseudo_labels, range(len(masks)), job.part(0.25, 1))
        student_held = [HeldOut.of(student.model, part, job) for student, part in zip(students, held, strict=False)]
        if splits and _merit(plain_held) > _merit(student_held) + _ALLOWANCE:
            job.note("The labels alone did better on held-out rows, so the pseudo-labels are left out.")
            return calibrated(plains[-1], plain_held, False)
        return calibrated(students[-1], student_held, True)
    except KeyboardInterrupt:
        raise Interrupted(calibrated(plains[-1], plain_held, False)) from None


def _splits(
    rows: TrainingRows, dev: TrainingRows | None, settings: Settings, rng: np.random.Generator
) -> tuple[TrainingRows, list[Split]]:
    """The labelled rows, with the dev rows last; and which of them to hold out in turn."""
    real = TrainingRows.join([rows, dev] if dev else [rows])
    given = np.arange(len(real)) >= len(rows)
    return replace(real, sources=real.distinct), [Split(~given, given)] if dev else dev_splits(rows, settings, rng)


def _labeller(read: TrainingRows, given: TrainingRows, trainer: _Trainer, job: Job) -> Refiner | Mixer | None:
    """None if there is nothing to label. `given` has the pool and the teacher."""
    pool, labelled = given.unlabelled, len(read)
    if pool is None or not is_large(pool, read):
        return _span_mixer(read, given, job) if given.teachers else None
    texts = pa.concat_arrays([read.texts, pool])
    if given.teachers:
        views = [View.of(standardized(layer), labelled, job.n_jobs) for layer in _encoded(given, texts, job)]
    else:
        views = [trainer.word_view(texts, labelled, job)]
    if not (kept := views[-1].on_topic(labelled)).all():
        job.note("Unlabelled rows left out as unlike the labelled ones: %s.", f"{np.count_nonzero(~kept):,}")
        pool, places = pool.filter(kept), np.flatnonzero(np.append(np.ones(labelled, bool), kept))
        if not is_large(pool, read):
            return _labeller(read, replace(given, unlabelled=pool), trainer, job)
        texts, views = texts.take(places), [view.take(places) for view in views]
    if trainer.start or read.targets.labels.form != SINGLE:
        vectors = joined([view.smoothed for view in views])
        return Mixer(read, vectors[:labelled], pool, vectors[labelled:], np.full(len(pool), -1))
    presence = ngram_presence(trainer.embedding.tokenizer.encode(texts, job.n_jobs), len(read.targets.labels))
    if given.teachers:
        return Refiner(read, pool, trainer.word_view(texts, labelled, job), views, presence)
    return Refiner(read, pool, views[0], (), presence)


def _span_mixer(read: TrainingRows, given: TrainingRows, job: Job) -> Mixer | None:
    """For spans of the labelled rows, and what few unlabelled rows there are."""
    pool, (spans, cut_from) = given.unlabelled or read.texts[:0], spans_of(read.texts)
    if not len(pool) + len(spans):
        job.note("The teacher has nothing to label: the texts are single words, and none is unlabelled.")
        return None
    layers, whole = _encoded(given, pa.concat_arrays([read.texts, pool, spans]), job), len(read) + len(pool)
    parts = (slice(whole), slice(whole, None))[: 1 + bool(len(spans))]
    vectors = np.vstack([joined([standardized(layer[part]) for layer in layers]) for part in parts])
    texts, cut_from = pa.concat_arrays([pool, spans]), np.append(np.full(len(pool), -1), cut_from)
    return Mixer(read, vectors[: len(read)], texts, vectors[len(read) :], cut_from)


def _encoded(rows: TrainingRows, texts: pa.LargeStringArray, job: Job) -> list[np.ndarray]:
    """The layers of all the teachers."""
    job.note("The teacher reads %s texts.", f"{len(texts):,}")
    parts = starmap(job.part, pairwise(np.linspace(0, 1, len(rows.teachers) + 1)))
    return [layer for teacher, part in zip(rows.teachers, parts, strict=True) for layer in teacher.encode(texts, part)]


def _labels_alone(rows: TrainingRows, dev: TrainingRows | None, trainer: _Trainer, job: Job) -> Model:
    model = fit(replace(rows, unlabelled=None, teachers=()), trainer.settings, job, dev, trainer.start)
    return trainer.finished(model, len(rows), _record(rows, 0, 0) | {"used": False})


def _scored(labeller: Refiner | Mixer, fold: Fold, held: np.ndarray, job: Job) -> HeldOut | None:
    """The probe's logits for the `held` rows, with the model's in the place of n-gram scores."""
    if not held.any():
        return None
    rows = labeller.rows.take(np.flatnonzero(held))
    by_probe = fold.probe.logits(labeller.labelled_vectors[held])
    return HeldOut(by_probe, fold.model.logits(rows.texts, job.n_jobs, job.device), rows.targets, rows.weights)


def _merit(parts: list[HeldOut]) -> float:
    """The weight of the rows whose likeliest class is right. For scores, minus their errors in standard deviations."""
    held = HeldOut.join(parts)
    calibration = calibration_for(held)
    probabilities, weights = calibration.probabilities(held), held.weights / held.weights.mean()
    if isinstance(calibration.head, Score) and (values := held.targets.values) is not None:
        return float(-weights @ abs(calibration.head.values(probabilities) - values) / (values.std() or 1))
    return float(weights @ held.targets.distributions.share_of(probabilities.argmax(axis=1)))


def _record(rows: TrainingRows, unlabelled: int, spans: int) -> dict[str, Any]:
    teacher, second = (*rows.teachers, None, None)[:2]
    return {
        "teacher": teacher and teacher.name,
        "revision": teacher and teacher.revision,
        "second_teacher": second and second.name,
        "unlabelled_rows": unlabelled,
        "spans": spans,
        "class_names_only": False,
        "used": True,
    }


@contextmanager
def _cuts_reported_once(rows: TrainingRows, trainer: _Trainer, job: Job) -> Iterator[None]:
    """Each of the many models that are trained and run would warn of the same texts."""
    if not (most := trainer.settings.max_length):
        yield
        return
    report_cuts(shortened(trainer.embedding.tokenizer.encode(rows.texts, job.n_jobs), most)[1], most)
    logger, silence = logging.getLogger(report_cuts.__module__), logging.Filter("no logger has this name")
    logger.addFilter(silence)
    try:
        yield
    finally:
        logger.removeFilter(silence)


def _side_by_side[Result](function: Callable[[Any, Job], Result], items: Sequence[Any], job: Job) -> list[Result]:
    """With one progress for all. An error or a Ctrl-C in one stops the others."""
    shares, stopped = np.zeros(len(items)), False

    def perform(number: int) -> Result:
        nonlocal stopped

        def progress(share: float) -> None:
            if stopped:
                raise CancelledError
            shares[number] = share
            job.progress(float(shares.mean()))

        try:
            return function(items[number], replace(job, progress=progress))
        except CancelledError:
            return None  # type: ignore[return-value]  # The map raises the error that stopped it.
        except BaseException:
            stopped = True
            raise

    return map_in_threads(perform, range(len(items)), job.n_jobs if job.device == "cpu" else 1)
