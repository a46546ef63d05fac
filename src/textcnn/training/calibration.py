"""From dev logits: the blend that makes probabilities honest, and the thresholds that give several labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from textcnn.backends import Examples
from textcnn.backends.cpu.ranking import probabilities_of
from textcnn.weights import Weights

_PRIOR_SPREAD = np.array([0.5, 0.7, 2.0])  # Of the log temperature, the log vote weight and the shift.
_THRESHOLDS = np.geomspace(0.02, 0.9, 48).astype(np.float32)
_TRUST = 30  # With this many dev rows, the threshold that is best on them counts as much as the usual one.


@dataclass(frozen=True)
class Blend:
    """Calibrated logits are `logits / temperature + vote_weight * votes + shift`. The defaults are typical values."""

    temperature: float = 1.0
    vote_weight: float = 0.4
    shift: float = 0.0  # It matters to sigmoids only.

    def of(self, logits: np.ndarray, votes: np.ndarray) -> np.ndarray:
        return logits / np.float32(self.temperature) + np.float32(self.vote_weight) * votes + np.float32(self.shift)

    def into(self, weights: Weights) -> Weights:
        """With the temperature and the shift in the output layer, so that prediction need not know of them."""
        heat = np.float32(self.temperature)
        return replace(
            weights, output=weights.output / heat, output_bias=weights.output_bias / heat + np.float32(self.shift)
        )


def blend_for(logits: np.ndarray, votes: np.ndarray, dev: Examples) -> Blend:
    """The least cross-entropy on the dev rows. A prior keeps a handful of flawless rows from giving certainty."""
    truth, weights = dev.labels.indicators(logits.shape[1]), dev.row_weights[:, None]
    typical = np.array([np.log(Blend.temperature), np.log(Blend.vote_weight), Blend.shift])

    def blend(point: np.ndarray) -> Blend:
        return Blend(float(np.exp(point[0])), float(np.exp(point[1])), float(point[2]) * dev.multi_label)

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        here = blend(point)
        blended = here.of(logits, votes)
        terms = np.logaddexp(0, blended) - truth * blended if dev.multi_label else truth * -log_softmax(blended, axis=1)
        errors = (probabilities_of(blended, dev.multi_label) - truth) * weights
        slopes = (-errors * logits / here.temperature, errors * votes * here.vote_weight, errors * dev.multi_label)
        distance = (point - typical) / _PRIOR_SPREAD
        gradient = np.array([slope.sum(dtype=np.float64) for slope in slopes]) + distance / _PRIOR_SPREAD
        return float((terms * weights).sum(dtype=np.float64) + (distance**2).sum() / 2), gradient

    return blend(minimize(loss_and_gradient, typical, jac=True, bounds=[(-8, 8)] * 3, options={"ftol": 1e-5}).x)


def thresholds_for(logits: np.ndarray, dev: Examples) -> np.ndarray:
    """For each class, the threshold with the best F1, drawn towards the best common one where it has few dev rows."""
    probabilities, truth_at = probabilities_of(logits, multi_label=True), (dev.labels.row_of_each, dev.labels.ids)
    rows = np.bincount(dev.labels.ids, minlength=logits.shape[1])
    chosen = np.array([(probabilities >= threshold).sum(axis=0) for threshold in _THRESHOLDS])
    hits = np.array([np.bincount(dev.labels.ids, probabilities[truth_at] >= level, len(rows)) for level in _THRESHOLDS])
    common = _middle_of_best(
        hits.sum(axis=1, keepdims=True) / np.maximum(chosen.sum(axis=1, keepdims=True) + rows.sum(), 1)
    )
    common = _drawn_towards(0.5, common, rows.sum())
    return _drawn_towards(common, _middle_of_best(hits / np.maximum(chosen + rows, 1)), rows).astype(np.float32)


def _drawn_towards(usual: np.ndarray | float, best: np.ndarray, rows: np.ndarray) -> np.ndarray:
    trust = rows / (rows + _TRUST)
    return best**trust * usual ** (1 - trust)


def _middle_of_best(scores: np.ndarray) -> np.ndarray:
    """For each column, the mean of the thresholds that score within 2% of its best: steadier than the best itself."""
    near = scores >= 0.98 * scores.max(axis=0)
    return (near * _THRESHOLDS[:, None]).sum(axis=0) / near.sum(axis=0)
