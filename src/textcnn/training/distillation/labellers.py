"""The three sources of pseudo-labels: a refined pool, a mixture of the teacher and the model, and class names."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from scipy import sparse

from textcnn._utils.locks import cached_property
from textcnn.heads.softmax import softmax
from textcnn.model import Model
from textcnn.ragged import Ragged
from textcnn.targets import Targets
from textcnn.training.calibration import Calibration, HeldOut, calibration_for
from textcnn.training.dataset import TrainingRows
from textcnn.training.distillation.probe import Probe
from textcnn.training.distillation.refinement import Mix, evened, refined, sharpened
from textcnn.training.distillation.teachers import sign_test
from textcnn.training.distillation.views import View, centred, joined
from textcnn.training.loop import Job

_WITH_TEACHER = Mix(first_anchor=0.1, anchor=0.05, words=0.15)
_BESIDE_TEACHER = Mix(first_anchor=0.6, anchor=0.15, words=0.35)
# Word vectors alone can draw weak labels towards the pool's topics, so self-training keeps closer to the labels.
_WITHOUT_TEACHER = Mix(first_anchor=0.6, anchor=0.35, words=0.5)
_FROM_NAMES = Mix(first_anchor=0, anchor=0.05, words=0.15, rounds=8)
_NO_TRUST = 4  # A teacher that trails the labels alone by this many standard errors has no share.
# A real label weighs 1. A hard pseudo-label weighs at most the first of these, before the classes are balanced.
_HARD_WEIGHT, _SOFT_WEIGHT = 0.5, 0.3


@dataclass(frozen=True)
class Fold:
    """What has been learned from some of the labelled rows."""

    kept: np.ndarray  # bool (labelled,)
    model: Model  # Trained on those rows alone.
    probe: Probe  # The same, on the teacher's vectors, or else on the means of the word vectors.


@dataclass(frozen=True)
class Refiner:
    """Labels a large pool for single-label data. Its views and `presence` hold the labelled rows, then the pool."""

    rows: TrainingRows
    texts: pa.LargeStringArray  # the pool
    words: View
    teacher: Sequence[View]  # One for each layer that is read; none without a teacher.
    presence: sparse.csr_array

    @cached_property
    def labelled_vectors(self) -> np.ndarray:
        return joined([view.smoothed[: len(self.rows)] for view in self.teacher or [self.words]])

    def weighed(self, scored: Sequence[HeldOut]) -> float:
        """The teacher's share, by a sign test of it (`logits`) against the labels alone (`ngram_scores`)."""
        wins = [
            held.targets.distributions.share_of(held.logits.argmax(axis=1))
            - held.targets.distributions.share_of(held.ngram_scores.argmax(axis=1))
            for held in scored
        ]
        return float(np.clip(1 + sign_test(np.concatenate([[0.0], *wins])) / _NO_TRUST, 0, 1)) if self.teacher else 0.0

    def pseudo_labelled(self, fold: Fold, trust: float, job: Job) -> TrainingRows:
        rows = self.rows.take(np.flatnonzero(fold.kept))
        places = np.flatnonzero(np.append(fold.kept, np.ones(len(self.texts), bool)))
        texts, known, presence = (
            pa.concat_arrays([rows.texts, self.texts]),
            rows.targets.rows.ids,
            self.presence[places],
        )
        own = fold.model.logits(texts, job.n_jobs, job.device)

        def refined_in(view: View, vectors: np.ndarray, mix: Mix) -> np.ndarray:
            first = Probe.fit(view.smoothed[: len(rows)], rows.targets, rows.weights).logits(view.smoothed)
            return refined(first, own, known, vectors, view, presence, mix)

        logits = np.zeros_like(own)
        if trust > 0:
            view = View.mixed([layer.take(places) for layer in self.teacher], known)
            logits += trust * refined_in(view, view.vectors, _WITH_TEACHER)
        if trust < 1:
            view, features = self.words.take(places), centred(fold.model.embed(texts, job.n_jobs, job.device))
            mix = _BESIDE_TEACHER if self.teacher else _WITHOUT_TEACHER
            logits += (1 - trust) * refined_in(view, joined([view.vectors, features]), mix)
        return _hard_labelled(self.texts, logits[len(rows) :], rows)


@dataclass(frozen=True)
class Mixer:
    """Gives any texts soft labels under any head, mixing the probe and the model as held-out rows suggest."""

    rows: TrainingRows
    labelled_vectors: np.ndarray
    texts: pa.LargeStringArray
    vectors: np.ndarray
    cut_from: np.ndarray  # int64 (texts,): the labelled row of which each is a span; -1 for a row of the pool.

    def weighed(self, scored: Sequence[HeldOut]) -> Calibration | None:
        """A calibration weighs two sets of logits, which are here the probe's and the model's."""
        return calibration_for(HeldOut.join(scored)) if scored else None

    def pseudo_labelled(self, fold: Fold, mix: Calibration | None, job: Job) -> TrainingRows:
        mix = mix or Calibration(fold.model.head)
        places = np.flatnonzero((self.cut_from < 0) | fold.kept[self.cut_from])
        texts, cut_from = self.texts.take(places), self.cut_from[places]
        logits = fold.probe.logits(self.vectors[places]) / np.float32(mix.temperature) + np.float32(mix.shift)
        logits += np.float32(mix.ngram_weight) * fold.model.logits(texts, job.n_jobs, job.device)
        sources = np.where(cut_from < 0, -1, self.rows.distinct[cut_from])
        targets = Targets.from_probabilities(self.rows.targets.labels, mix.head.probabilities(logits))
        return TrainingRows(texts, targets, np.full(len(texts), _SOFT_WEIGHT, np.float32), sources=sources)


def labelled_by_names(
    rows: TrainingRows, names: np.ndarray, pool: pa.LargeStringArray, view: View, presence: sparse.csr_array
) -> TrainingRows:
    """The pool, starting from each text's nearest class name. `names` (classes, dim) are the teacher's vectors."""
    first = evened(view.smoothed @ centred(names).T)
    logits = refined(first, first, np.zeros(0, np.int64), view.vectors, view, presence, _FROM_NAMES)
    return _hard_labelled(pool, logits, rows)


def _hard_labelled(texts: pa.LargeStringArray, logits: np.ndarray, real: TrainingRows) -> TrainingRows:
    """Each text has its likeliest class, and weighs by its margin.

    The classes are then weighted to their shares of the `real` rows, so that a skewed pool does not skew the student.
    """
    classes, count = logits.argmax(axis=1), logits.shape[1]
    second, first = np.partition(softmax(sharpened(logits, 0.75)), -2, axis=1)[:, -2:].T
    weights = _HARD_WEIGHT * (first - second) + 1e-3
    have, wanted = np.bincount(classes, weights, count) + 0.5, np.bincount(real.targets.rows.ids, real.weights, count)
    weights = weights * (wanted / wanted.sum() * have.sum() / have)[classes] + 1e-6
    targets = Targets(real.targets.labels, Ragged.from_lengths(classes, np.ones(len(classes), np.int64)))
    return TrainingRows(texts, targets, weights.astype(np.float32))
