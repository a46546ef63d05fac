"""From dev logits: the blend that makes probabilities honest, and the thresholds that give several labels."""

from dataclasses import dataclass, field, replace
from math import exp

import numpy as np
from scipy.optimize import minimize

from textcnn.backends import Examples
from textcnn.heads.link import Link
from textcnn.heads.ranking import probabilities_of
from textcnn.weights import Weights

# A blend is fitted as a point: log temperature, log vote weight, shift, noise, log gain and rivalry.
_PRIOR_SPREAD = np.array([0.5, 0.7, 2.0, np.inf, 1.0, np.inf])
_FIXED, _FREE = (0.0, 0.0), (-8.0, 8.0)
_MIN_NOISE = 0.08
_EVIDENCE = 3  # Each number of a link must make the dev labels about twenty times as likely.
_THRESHOLDS = np.geomspace(0.02, 0.9, 48).astype(np.float32)
_TRUST = 30  # With this many dev rows, the threshold that is best on them counts as much as the usual one.


@dataclass(frozen=True)
class Blend:
    """Calibrated logits are `logits / temperature + vote_weight * votes + shift`. The defaults are typical values."""

    temperature: float = 1.0
    vote_weight: float = 0.3
    shift: float = 0.0  # It matters to sigmoids only.
    link: Link = field(default_factory=Link)

    def of(self, logits: np.ndarray, votes: np.ndarray) -> np.ndarray:
        return logits / np.float32(self.temperature) + np.float32(self.vote_weight) * votes + np.float32(self.shift)

    def probabilities(self, logits: np.ndarray, votes: np.ndarray, multi_label: bool) -> np.ndarray:
        return probabilities_of(self.of(logits, votes), multi_label, self.link)

    def into(self, weights: Weights) -> Weights:
        """With the temperature and the shift in the output layer, so that prediction need not know of them."""
        heat = np.float32(self.temperature)
        return replace(
            weights, output=weights.output / heat, output_bias=weights.output_bias / heat + np.float32(self.shift)
        )


def calibration_for(logits: np.ndarray | None, votes: np.ndarray, dev: Examples) -> tuple[Blend, np.ndarray | None]:
    """The blend and, with several labels a text, the thresholds. With no dev rows there are no `logits`."""
    if logits is None:
        return Blend(), np.full(votes.shape[1], 0.5, np.float32) if dev.multi_label else None
    blend = blend_for(logits, votes, dev)
    return blend, thresholds_for(blend.probabilities(logits, votes, True), dev) if dev.multi_label else None


def blend_for(logits: np.ndarray, votes: np.ndarray, dev: Examples) -> Blend:
    """The least cross-entropy on the dev rows, with a plain link unless they leave no doubt that it is wrong.

    Wrong labels cap the accuracy on the clearest texts. A temperature can only allow for that by doubting all others.
    Several labels are seldom independent: a text with many strong candidates is not given them all.
    """
    shift = _FREE if dev.multi_label else _FIXED
    plain, loss = _fitted(logits, votes, dev, [shift, _FIXED, _FIXED, _FIXED])
    if dev.multi_label:
        linked, lower = _fitted(logits, votes, dev, [shift, _FIXED, _FREE, (0.0, 1.0)])
        return _as_log_odds(linked, logits, votes, dev) if loss - lower >= 2 * _EVIDENCE else plain
    linked, lower = _fitted(logits, votes, dev, [shift, (0.001, 0.8), _FIXED, _FIXED])
    return linked if linked.link.noise >= _MIN_NOISE and loss - lower >= _EVIDENCE else plain


def _as_log_odds(blend: Blend, logits: np.ndarray, votes: np.ndarray, dev: Examples) -> Blend:
    """The same probabilities, from logits that are each label's log-odds on its own. The link does the rest."""
    alone, _ = _fitted(blend.of(logits, votes), 0 * votes, dev, [_FREE, _FIXED, _FIXED, _FIXED])
    heat = alone.temperature
    link = replace(blend.link, slope=heat, shift=-alone.shift * heat)
    return Blend(blend.temperature * heat, blend.vote_weight / heat, blend.shift / heat + alone.shift, link)


def _fitted(
    logits: np.ndarray, votes: np.ndarray, dev: Examples, bounds: list[tuple[float, float]]
) -> tuple[Blend, float]:
    """A blend and its loss; `bounds` start at the shift. A prior keeps a few flawless rows from giving certainty."""
    typical = np.array([np.log(Blend.temperature), np.log(Blend.vote_weight), Blend.shift, 0.2, 0.0, 0.5])

    def blend(point: np.ndarray) -> Blend:
        heat, weight, shift, noise, gain, rivalry = point.tolist()
        return Blend(exp(heat), exp(weight), shift, Link(noise, exp(gain), rivalry))

    def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
        here = blend(point)
        loss, errors, by_link = (_several if dev.multi_label else _single)(here.of(logits, votes), here.link, dev)
        by_logits, by_votes = (np.einsum("ij,ij->i", errors, each).sum(dtype=np.float64) for each in (logits, votes))
        slopes = -by_logits / here.temperature, by_votes * here.vote_weight, errors.sum(dtype=np.float64), *by_link
        distance = (point - typical) / _PRIOR_SPREAD
        return loss + (distance**2).sum() / 2, slopes + distance / _PRIOR_SPREAD

    result = minimize(loss_and_gradient, typical, jac=True, bounds=[_FREE, _FREE, *bounds], options={"ftol": 1e-5})
    return blend(result.x), result.fun


def _single(logits: np.ndarray, link: Link, dev: Examples) -> tuple[float, np.ndarray, list[float]]:
    """The dev rows' weighted cross-entropy, and its slopes by the logits and by the link's part of the point."""
    truth, weights = (dev.labels.row_of_each, dev.labels.ids), dev.row_weights.astype(np.float64)
    errors = probabilities_of(logits, False, Link())
    chance, own = 1 / logits.shape[1], errors[truth].astype(np.float64)
    errors[truth] -= 1
    likelihood = (1 - link.noise) * own + link.noise * chance
    errors *= (weights * (1 - link.noise) * own / likelihood).astype(np.float32)[:, None]
    return -weights @ np.log(likelihood), errors, [weights @ ((own - chance) / likelihood), 0, 0]


def _several(logits: np.ndarray, link: Link, dev: Examples) -> tuple[float, np.ndarray, list[float]]:
    """The same, with several labels a text."""
    truth, weights = (dev.labels.row_of_each, dev.labels.ids), dev.row_weights.astype(np.float64)
    pulls = link.pulls(logits)
    crowds, errors = 1 + pulls.sum(axis=1), link.rates(pulls)  # An absent label's loss is its rate,
    own = errors[truth].astype(np.float64)
    likelihood = -np.expm1(-own)
    loss = weights @ errors.sum(axis=1) - weights[truth[0]] @ (own + np.log(likelihood))
    errors[truth] = own - own / likelihood  # and so is that loss's slope by the log of the rate.
    by_row = errors.sum(axis=1)
    errors = (errors / pulls - (link.rivalry * by_row / crowds)[:, None]) * -np.expm1(-pulls) * dev.row_weights[:, None]
    return loss, errors, [0, weights @ by_row, -weights @ (by_row * np.log(crowds))]


def thresholds_for(probabilities: np.ndarray, dev: Examples) -> np.ndarray:
    """For each class, the threshold with the best F1, drawn towards the best common one where it has few dev rows."""
    truth_at = dev.labels.row_of_each, dev.labels.ids
    rows = np.bincount(dev.labels.ids, minlength=probabilities.shape[1])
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
