"""Adadelta and Adam, LANES weights at a time."""

from typing import NamedTuple

import numpy as np

from textcnn._utils.jit import inlined
from textcnn._utils.simd import LANES, flush, fma, load, splat, sqrt, store
from textcnn.backends import ADADELTA_EPSILON, ADADELTA_RHO, ADAM_BETAS, ADAM_EPSILON

BETA1, BETA2 = ADAM_BETAS


class Rule(NamedTuple):
    adam: bool
    rate: float  # For Adam, with both bias corrections in it.
    epsilon: float


@inlined
def rule_for(adam: bool, rate: float, step: int) -> Rule:
    """The constants of update number `step`, counted from 1."""
    if adam:
        correction = (1.0 - BETA2 ** float(step)) ** 0.5
        return Rule(True, rate * correction / (1.0 - BETA1 ** float(step)), ADAM_EPSILON * correction)
    return Rule(False, rate * 1.0, ADADELTA_EPSILON)


@inlined
def update(rule: Rule, values: np.ndarray, moments: np.ndarray, at: int, gradient: np.ndarray, idle: float) -> None:
    """Move the LANES weights at `values[at]`, whose two running means follow each other at `moments[2 * at]`.

    `idle` is rho to the power of the steps these weights sat out: what Adadelta would have done to their means.
    """
    first, second = load(moments, 2 * at), load(moments, 2 * at + LANES)
    if rule.adam:
        first = fma(first, BETA1, gradient * (1 - BETA1))
        second = fma(second, BETA2, gradient * gradient * (1 - BETA2))
        move = first / (sqrt(second) + rule.epsilon)
    else:
        first = fma(first, ADADELTA_RHO * idle, gradient * gradient * (1 - ADADELTA_RHO))
        move = sqrt(fma(second, idle, splat(rule.epsilon)) / (first + rule.epsilon)) * gradient
        second = fma(second, ADADELTA_RHO * idle, move * move * (1 - ADADELTA_RHO))
    store(values, at, fma(move, -rule.rate, load(values, at)))
    store(moments, 2 * at, flush(first))
    store(moments, 2 * at + LANES, flush(second))
