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

from textcnn.evaluation.metrics import precision_curve, reliability
from textcnn.model import Record

BLUE, ORANGE, GREY = "#2470c2", "#c85f0a", "#8a94a0"
_STYLE = {"axes.spines.top": False, "axes.spines.right": False, "axes.edgecolor": GREY, "svg.hashsalt": "textcnn"}
_POINTS = 500


def _image(draw: Callable[..., None]) -> Callable[..., str]:
    @wraps(draw)
    def address(*data: Any) -> str:
        with style.context(["default", _STYLE]):
            figure, svg = Figure((4.4, 3.4), layout="constrained"), io.BytesIO()
            draw(figure.subplots(), *data)
            figure.savefig(svg, format="svg", metadata={"Date": None})
        return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()

    return address


def _in_percent(axes: Axes, x: str, y: str) -> None:
    axes.set(xlabel=x, ylabel=y, xlim=(0, 1.02))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(alpha=0.25)


@_image
def calibration(axes: Axes, confidence: np.ndarray, right: np.ndarray) -> None:
    rows, expected, observed = reliability(confidence, right)
    axes.plot([0, 1], [0, 1], "--", color=GREY, linewidth=1)
    axes.plot(expected, observed, color=BLUE, linewidth=1)
    axes.scatter(expected, observed, 8 + 160 * rows / rows.max(), color=BLUE, clip_on=False)
    _in_percent(axes, "Confidence", "Share right")


@_image
def precision(axes: Axes, confidence: np.ndarray, right: np.ndarray) -> None:
    _, shares, precisions = precision_curve(confidence, right)
    points = np.unique(np.linspace(0, len(shares) - 1, _POINTS).astype(int))
    axes.plot(shares[points], precisions[points], color=BLUE, marker="o", markevery=[-1])
    axes.set_ylim(max(-0.01, min(precisions[points].min(), 0.9) - 0.02), 1.005)
    _in_percent(axes, "Rows handled, the most confident first", "Precision")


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
