"""The report's plots, each as the address of an SVG image. None holds a user's text, so none needs a user's fonts."""

import base64
import io
from collections.abc import Callable
from functools import wraps
from typing import Any

import numpy as np
from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from textcnn.evaluation.metrics import reliability
from textcnn.evaluation.outcomes import Outcomes
from textcnn.evaluation.regression import Residuals
from textcnn.evaluation.thresholds import counts_by_threshold
from textcnn.model import Record

BLUE, ORANGE, GREY = "#2470c2", "#c85f0a", "#8a94a0"
_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": GREY, "svg.hashsalt": "textcnn"}
_POINTS = 3000  # The most rows in a scatter plot.


def _image(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def address(*data: Any) -> str:
        with style.context(["default", _STYLE]):
            figure, svg = Figure((4.4, 3.4), layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *data)
            figure.savefig(svg, format="svg", metadata={"Date": None}, transparent=True, dpi=150)
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return address


def _in_percent(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y, xlim=(0, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)


@_image
def calibration(axes: Axes, outcomes: Outcomes) -> None:
    rows, expected, observed = reliability(
        *(each[outcomes.answered] for each in (outcomes.confidence, outcomes.best_is_true))
    )
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    axes.plot(expected, observed, color=BLUE, linewidth=1)
    axes.scatter(expected, observed, 8 + 160 * rows / rows.max(initial=1), color=BLUE, clip_on=False)
    _in_percent(axes, "Confidence", "Share right")


@_image
def precision(axes: Axes, outcomes: Outcomes, marked: list[tuple[float, float]]) -> None:
    """`marked` are the shares and precisions of some thresholds."""
    handled, labels, errors = counts_by_threshold(outcomes)
    shares, precisions = handled[labels > 0] / len(outcomes), 1 - errors[labels > 0] / labels[labels > 0]
    axes.plot(shares, precisions, color=BLUE, marker="o" if np.ptp(handled[labels > 0].tolist() or 0) == 0 else "")
    axes.plot(*zip(*marked, strict=True), "o", color=ORANGE)
    axes.set_ylim(max(-0.01, precisions.min(initial=0.9) - 0.02), 1.005)
    _in_percent(axes, "Rows labelled, the most confident first", "Precision")


@_image
def predicted_against_true(axes: Axes, residuals: Residuals) -> None:
    """A sample of the rows, and the mean prediction for each true value, or for each tenth of them."""
    scored, rng = residuals.take(residuals.answered), np.random.default_rng(0)
    levels = np.unique(scored.truth)
    few = len(levels) <= 20
    edges = levels if few else np.quantile(scored.truth, np.arange(10) / 10)
    band = np.unique(np.searchsorted(edges, scored.truth, side="right"), return_inverse=True)[1]
    sample = scored.take(rng.permutation(len(scored))[:_POINTS])
    spread = 0.25 * np.diff(levels).min() if few and len(levels) > 1 else 0  # Or ratings would hide each other.
    across = sample.truth + rng.uniform(-spread, spread, len(sample))
    alpha = np.clip(12 / np.sqrt(len(sample) + 1), 0.2, 0.8)
    axes.scatter(across, sample.predicted, 9, color=BLUE, alpha=alpha, linewidths=0, rasterized=True)
    axes.plot(*[[*levels[:1], *levels[-1:]]] * 2, "--", color=GREY, linewidth=1)
    means = (np.bincount(band, each) / np.bincount(band) for each in (scored.truth, scored.predicted))
    axes.plot(*means, "o-", color=ORANGE, markersize=4)
    axes.set(xlabel="True score", ylabel="Predicted score")


@_image
def errors(axes: Axes, residuals: Residuals) -> None:
    axes.hist((residuals.predicted - residuals.truth)[residuals.answered], 30, color=BLUE)
    axes.axvline(0, linestyle="--", color=GREY, linewidth=1)
    axes.set(xlabel="Predicted minus true score", ylabel="Rows")
    axes.yaxis.set_major_locator(MaxNLocator(integer=True))


@_image
def training(axes: Axes, record: Record) -> None:
    epochs, marker = range(1, len(record.curve) + 1), "o" if len(record.curve) <= 30 else ""
    axes.plot(epochs, [epoch.loss for epoch in record.curve], color=ORANGE, marker=marker, markersize=4)
    axes.axvline(record.best_epoch, linestyle="--", color=GREY, linewidth=1)
    axes.set_xlabel("Epoch")
    axes.set_ylabel("Training loss", color=ORANGE)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    if record.curve[0].dev_score is not None:
        dev = axes.twinx()
        dev.plot(epochs, np.array([epoch.dev_score for epoch in record.curve]), color=BLUE, marker=marker, markersize=4)
        dev.set_ylabel("Dev score", color=BLUE)
        dev.yaxis.set_major_formatter(PercentFormatter(1))
        dev.spines["right"].set_visible(True)
