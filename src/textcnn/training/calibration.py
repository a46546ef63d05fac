"""From held-out logits: the numbers that make probabilities honest, and the thresholds of a multi-label model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import exp

import numpy as np
from scipy.optimize import minimize

from textcnn.heads import Head, Score, Sigmoid, head_for
from textcnn.model import Model
from textcnn.ragged import Ragged
from textcnn.targets import Targets
from textcnn.training.dataset import TrainingRows
from textcnn.training.loop import Job
from textcnn.training.weighting import effective_rows, log_class_weights

NGRAM_WEIGHT = 0.3  # A typical value.
_MIN_NOISE = 0.08
_LIKELIHOOD_GAIN = 3  # Each further number of a head must make the dev labels about twenty times as likely.
_THRESHOLDS = np.geomspace(0.02, 0.9, 48).astype(np.float32)
_TRUST = 30  # With this many dev rows, the threshold that is best on them counts as much as the usual one.
# What can be fitted, as its prior's mean and spread, and its bounds. The prior keeps a few flawless rows from giving
# certainty. Those in _LOGARITHMIC are fitted as logarithms.
_NUMBERS = {
    "temperature": (0.0, 0.5, (-8, 8)),
    "ngram_weight": (np.log(NGRAM_WEIGHT), 0.7, (-8, 8)),
    "shift": (0.0, 2.0, (-8, 8)),
    "class_weighting": (0.3, 0.5, (0, 2)),
    "noise": (0.2, np.inf, (0.001, 0.8)),
    "gain": (0.0, 1.0, (-8, 8)),
    "exponent": (0.5, np.inf, (0, 1)),
}
_LOGARITHMIC = ("temperature", "ngram_weight", "gain")


@dataclass(frozen=True)
class HeldOut:
    """What an uncalibrated model makes of rows that it has not seen."""

    logits: np.ndarray  # float32 (rows, classes): the network's
    ngram_scores: np.ndarray  # the same
    targets: Targets
    weights: np.ndarray  # float32 (rows,)

    @classmethod
    def of(cls, model: Model, rows: TrainingRows, job: Job) -> HeldOut:
        def parts(tokens: Ragged) -> tuple[np.ndarray, np.ndarray]:
            logits = model.scorer(job.device).logits(tokens)
            return logits, model.add_ngram_scores(np.zeros_like(logits), tokens)

        logits, scores = map(np.concatenate, zip(*model.map_tokens(parts, rows.texts, job.n_jobs), strict=True))
        return cls(logits, scores, rows.targets, rows.weights)

    @classmethod
    def join(cls, parts: Sequence[HeldOut]) -> HeldOut:
        logits, scores, weights = (
            np.concatenate([getattr(part, name) for part in parts]) for name in ("logits", "ngram_scores", "weights")
        )
        return cls(logits, scores, Targets.join([part.targets for part in parts]), weights)

    def __len__(self) -> int:
        return len(self.targets)


@dataclass(frozen=True)
class Calibration:
    """Calibrated logits are `logits / temperature + ngram_weight * n-gram scores + shift + class_shifts`."""

    head: Head
    temperature: float = 1.0
    ngram_weight: float = NGRAM_WEIGHT
    shift: float = 0.0  # It matters to sigmoids only.
    class_shifts: np.ndarray | float = 0.0  # The part of the class weights that training did not take up.
    rows: int = 0  # Those that it was fitted on.

    @property
    def _bias(self) -> np.ndarray:
        return np.asarray(self.shift + self.class_shifts, np.float32)

    def logits(self, dev: HeldOut) -> np.ndarray:
        return dev.logits / np.float32(self.temperature) + np.float32(self.ngram_weight) * dev.ngram_scores + self._bias

    def probabilities(self, dev: HeldOut) -> np.ndarray:
        return self.head.probabilities(self.logits(dev))

    def applied(self, model: Model) -> Model:
        """An uncalibrated model with these numbers in its weights, so that prediction need not know of them."""
        old, temperature = model.weights, np.float32(self.temperature)
        weights = replace(old, output=old.output / temperature, output_bias=old.output_bias / temperature + self._bias)
        record = replace(
            model.record, dev_rows=self.rows, temperature=self.temperature, ngram_weight=self.ngram_weight,
            shift=self.shift,
        )  # fmt: skip
        ngrams = model.ngrams and model.ngrams.times(self.ngram_weight)
        return replace(model, weights=weights, ngrams=ngrams, head=self.head, record=record)


def calibration_for(dev: HeldOut) -> Calibration:
    """The least cross-entropy on the dev rows, with a plain head unless they leave no doubt that it is wrong.

    Wrong labels cap the accuracy on the clearest texts. A temperature can only allow for that by doubting all others.
    Several labels are seldom independent: a text with many strong candidates is not given them all.
    """
    head = head_for(dev.targets.labels)
    names = ["temperature", "ngram_weight", "class_weighting", *["shift"] * head.multi_label]
    best, loss = _fitted(dev, head, names)
    if isinstance(head, Sigmoid):
        competing, lower = _fitted(dev, head, [*names, "gain", "exponent"])
        best = _as_log_odds(competing, dev) if loss - lower >= 2 * _LIKELIHOOD_GAIN else best
        thresholds = thresholds_for(best.probabilities(dev), dev.targets.rows)
        best = replace(best, head=replace(best.head, thresholds=thresholds))  # type: ignore[type-var]
    elif not isinstance(head, Score):
        noisy, lower = _fitted(dev, head, [*names, "noise"])
        best = noisy if noisy.head.noise >= _MIN_NOISE and loss - lower >= _LIKELIHOOD_GAIN else best  # type: ignore[attr-defined]
    return replace(best, rows=len(dev))


def _as_log_odds(fitted: Calibration, dev: HeldOut) -> Calibration:
    """The same probabilities, from logits that are each label's log-odds on its own. The head does the rest."""
    alone, _ = _fitted(
        replace(dev, logits=fitted.logits(dev), ngram_scores=0 * dev.logits), Sigmoid(), ["temperature", "shift"]
    )
    scale = alone.temperature
    head = replace(fitted.head, slope=scale, shift=-alone.shift * scale)  # type: ignore[type-var]
    return Calibration(
        head, fitted.temperature * scale, fitted.ngram_weight / scale, fitted.shift / scale + alone.shift,
        fitted.class_shifts / scale,
    )  # fmt: skip


def _fitted(dev: HeldOut, head: Head, names: list[str]) -> tuple[Calibration, float]:
    """The best values of the named numbers, and their loss."""
    means, spreads, bounds = zip(*(_NUMBERS[name] for name in names), strict=True)
    targets, log_weights = dev.targets.distributions, log_class_weights(dev.weights, dev.targets)
    # Unequal weights say less than their number of rows, so the priors count for more.
    weights = dev.weights * np.float32(effective_rows(dev.weights) / dev.weights.sum(dtype=np.float64))

    def numbers_at(point: np.ndarray) -> dict[str, float]:
        return {name: exp(x) if name in _LOGARITHMIC else x for name, x in zip(names, point.tolist(), strict=True)}

    def calibration(numbers: dict[str, float]) -> Calibration:
        own = {name: numbers[name] for name in ("temperature", "ngram_weight", "shift") if name in numbers}
        heads = {name: numbers[name] for name in ("noise", "gain", "exponent") if name in numbers}
        shifts = numbers.get("class_weighting", 0) * log_weights
        return Calibration(replace(head, **heads), **own, class_shifts=shifts)  # type: ignore[arg-type, type-var]

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        here = calibration(numbers := numbers_at(point))
        loss, by_logit, by_number = here.head.loss(here.logits(dev), targets, weights)
        by_network, by_ngrams = (
            np.einsum("ij,ij->i", by_logit, each).sum(dtype=np.float64) for each in (dev.logits, dev.ngram_scores)
        )
        by_class = by_logit.sum(axis=0, dtype=np.float64)
        by_number |= {
            "temperature": -by_network / here.temperature**2,
            "ngram_weight": by_ngrams,
            "shift": by_class.sum(),
            "class_weighting": by_class @ log_weights,
        }
        gradient = [by_number[name] * (numbers[name] if name in _LOGARITHMIC else 1) for name in names]
        distance = (point - means) / spreads
        return loss + (distance**2).sum() / 2, gradient + distance / spreads

    result = minimize(loss_and_gradient, np.array(means), jac=True, bounds=bounds, options={"ftol": 1e-5})
    return calibration(numbers_at(result.x)), result.fun


def thresholds_for(probabilities: np.ndarray, truth: Ragged) -> np.ndarray:
    """For each class, the threshold with the best F1, drawn towards the best common one where it has few dev rows."""
    truth_at = truth.row_of_each, truth.ids
    rows = np.bincount(truth.ids, minlength=probabilities.shape[1])
    chosen = np.array([(probabilities >= threshold).sum(axis=0) for threshold in _THRESHOLDS])
    hits = np.array([np.bincount(truth.ids, probabilities[truth_at] >= level, len(rows)) for level in _THRESHOLDS])
    common = _middle_of_best(
        hits.sum(axis=1, keepdims=True) / np.maximum(chosen.sum(axis=1, keepdims=True) + rows.sum(), 1)
    )
    common = _drawn_towards(0.5, common, len(truth.ids))
    return _drawn_towards(common, _middle_of_best(hits / np.maximum(chosen + rows, 1)), rows).astype(np.float32)


def _drawn_towards(usual: np.ndarray | float, best: np.ndarray, rows: np.ndarray | int) -> np.ndarray:
    trust = rows / (rows + _TRUST)
    return best**trust * usual ** (1 - trust)


def _middle_of_best(scores: np.ndarray) -> np.ndarray:
    """For each column, the mean of the thresholds that score within 2% of its best: steadier than the best itself."""
    near = scores >= 0.98 * scores.max(axis=0)
    return (near * _THRESHOLDS[:, None]).sum(axis=0) / near.sum(axis=0)
