"""From dev logits: the blend that makes probabilities honest, and the thresholds that give several labels."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

from textcnn.backends import Examples
from textcnn.backends.cpu.ranking import probabilities_of
from textcnn.weights import Weights

_PRIOR_SPREAD = np.array([0.5, 0.7, 2.0, np.inf])  # Of the log temperature, log vote weight, shift and noise.
_MIN_NOISE, _MAX_NOISE = 0.08, 0.8
_EVIDENCE = 3  # Noise must make the dev labels about twenty times as likely.
_THRESHOLDS = np.geomspace(0.02, 0.9, 48).astype(np.float32)
_TRUST = 30  # With this many dev rows, the threshold that is best on them counts as much as the usual one.


@dataclass(frozen=True)
class Blend:
    """Calibrated logits are `logits / temperature + vote_weight * votes + shift`. The defaults are typical values."""

    temperature: float = 1.0
    vote_weight: float = 0.4
    shift: float = 0.0  # It matters to sigmoids only.
    noise: float = 0.0  # As in `Model`.

    def of(self, logits: np.ndarray, votes: np.ndarray) -> np.ndarray:
        return logits / np.float32(self.temperature) + np.float32(self.vote_weight) * votes + np.float32(self.shift)

    def into(self, weights: Weights) -> Weights:
        """With the temperature and the shift in the output layer, so that prediction need not know of them."""
        heat = np.float32(self.temperature)
        return replace(
            weights, output=weights.output / heat, output_bias=weights.output_bias / heat + np.float32(self.shift)
        )


def blend_for(logits: np.ndarray, votes: np.ndarray, dev: Examples) -> Blend:
    """The least cross-entropy on the dev rows, with noise only if they leave no doubt that there is much of it.

    Wrong labels cap the accuracy on the clearest texts. A temperature can only allow for that by doubting all others.
    """
    plain, loss = _fitted(logits, votes, dev, 0.0)
    noisy, lower = (plain, loss) if dev.multi_label else _fitted(logits, votes, dev, _MAX_NOISE)
    return noisy if noisy.noise >= _MIN_NOISE and loss - lower >= _EVIDENCE else plain


def _fitted(logits: np.ndarray, votes: np.ndarray, dev: Examples, most_noise: float) -> tuple[Blend, float]:
    """A blend and its loss. A prior keeps a handful of flawless rows from giving certainty."""
    typical = np.array([np.log(Blend.temperature), np.log(Blend.vote_weight), Blend.shift, most_noise / 4])

    def blend(point: np.ndarray) -> Blend:
        return Blend(
            float(np.exp(point[0])), float(np.exp(point[1])), float(point[2]) * dev.multi_label, float(point[3])
        )

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        here = blend(point)
        loss, errors, by_noise = _cross_entropy(here.of(logits, votes), here.noise, dev)
        by_logits, by_votes = (np.einsum("ij,ij->i", errors, each).sum(dtype=np.float64) for each in (logits, votes))
        slopes = -by_logits / here.temperature, by_votes * here.vote_weight, errors.sum(dtype=np.float64), by_noise
        distance = (point - typical) / _PRIOR_SPREAD
        return loss + (distance**2).sum() / 2, slopes * np.array([1, 1, dev.multi_label, 1]) + distance / _PRIOR_SPREAD

    bounds = [(-8, 8)] * 3 + [(most_noise / 1000, most_noise)]
    result = minimize(loss_and_gradient, typical, jac=True, bounds=bounds, options={"ftol": 1e-5})
    return blend(result.x), result.fun


def _cross_entropy(logits: np.ndarray, noise: float, dev: Examples) -> tuple[float, np.ndarray, float]:
    """The weighted sum over the dev rows, and its slopes by the logits and by the noise."""
    truth, weights = (dev.labels.row_of_each, dev.labels.ids), dev.row_weights.astype(np.float64)
    errors = probabilities_of(logits, dev.multi_label)
    chance, own = 1 / logits.shape[1], errors[truth].astype(np.float64)
    errors[truth] -= 1
    if dev.multi_label:
        loss = weights @ np.logaddexp(0, logits).sum(axis=1) - weights[truth[0]] @ logits[truth]
        return loss, errors * dev.row_weights[:, None], 0.0
    likelihood = (1 - noise) * own + noise * chance
    errors *= (weights * (1 - noise) * own / likelihood).astype(np.float32)[:, None]
    return -weights @ np.log(likelihood), errors, weights @ ((own - chance) / likelihood)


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
