"""A linear probe: logistic regression on frozen vectors, under any head and for hard or soft labels."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from textcnn.heads import head_for
from textcnn.targets import Targets

_PENALTY = 0.3  # on the squared weights, for unit vectors
_ITERATIONS = 40


@dataclass(frozen=True)
class Probe:
    weights: np.ndarray  # float32 (dim, classes)
    bias: np.ndarray  # float32 (classes,)

    @classmethod
    def fit(cls, vectors: np.ndarray, targets: Targets, row_weights: np.ndarray) -> Probe:
        head, classes = head_for(targets.labels), len(targets.labels)
        aims, start = targets.distributions, head.starting_bias(targets.counts, len(targets))
        scale = np.float32(0.2)  # Of the bias, so that its curvature is near the weights'.

        def probe_at(point: np.ndarray) -> Probe:
            matrix = point.astype(np.float32).reshape(-1, classes)
            return cls(matrix[:-1], start + scale * matrix[-1])

        def loss_and_gradient(point: np.ndarray) -> tuple[float, np.ndarray]:
            probe = probe_at(point)
            loss, by_logit, _ = head.loss(np.clip(probe.logits(vectors), -30, 30), aims, row_weights)
            gradient = np.vstack([vectors.T @ by_logit + _PENALTY * probe.weights, scale * by_logit.sum(axis=0)])
            return loss + _PENALTY / 2 * float((probe.weights**2).sum()), gradient.ravel().astype(np.float64)

        zeros = np.zeros((vectors.shape[1] + 1) * classes)
        options = {"maxiter": _ITERATIONS, "maxcor": 5, "ftol": 1e-4}
        return probe_at(minimize(loss_and_gradient, zeros, jac=True, method="L-BFGS-B", options=options).x)

    def logits(self, vectors: np.ndarray) -> np.ndarray:
        return vectors @ self.weights + self.bias
