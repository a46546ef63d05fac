"""A model's probabilities or scores from token ids, as an ONNX graph."""

from collections.abc import Callable
from functools import reduce
from itertools import islice
from typing import Any

import numpy as np

from textcnn.errors import needs_extra
from textcnn.heads import Score, Sigmoid, Softmax
from textcnn.heads.base import FAMILIARITY_UNIT, MIN_EVIDENCE
from textcnn.heads.sigmoid import MAX_SOFTPLUS
from textcnn.model import Model
from textcnn.ngrams.table import ID_BITS, Ngrams
from textcnn.settings import MAX_NGRAM
from textcnn.weights import margins

with needs_extra("onnx"):
    from onnx import ModelProto, TensorProto, helper, numpy_helper

OPSETS = {"": 18, "ai.onnx.ml": 2}
MAX_TABLE_BYTES = 256 << 20
MAX_DENSE_CLASSES = 128  # Up to here, summing a row with every class is faster than scattering the weights.
_ACTIVATIONS = {"relu": "Relu", "tanh": "Tanh", "identity": "Identity"}


class _Graph:
    """`graph.Add(a, b)` adds a node and returns its output's name. An input that is not a name becomes a constant."""

    def __init__(self) -> None:
        self.proto = helper.make_graph([], "textcnn", [], [])

    def __getattr__(self, operator: str) -> Callable[..., Any]:
        def add(*inputs: Any, outputs: int = 0, **attributes: Any) -> Any:
            names = [f"{operator}_{len(self.proto.node)}_{index}" for index in range(outputs or 1)]
            self.proto.node.append(helper.make_node(operator, list(map(self._name, inputs)), names, **attributes))
            return names if outputs else names[0]

        return add

    def _name(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.proto.initializer)}"
        self.proto.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def onnx_model(model: Model) -> ModelProto:
    g, weights = _Graph(), model.weights
    gap = max(weights.widths)
    digits, lengths = _lay_out(g, gap, model.settings.max_length)
    starts = g.Range(0, g.Add(g.Gather(g.Shape("attention_mask"), 1), gap), 1)  # Enough windows for any padding
    features = _features(g, model, digits, lengths, starts, gap)
    logits = g.Gemm(features, weights.output, weights.output_bias, transB=1)
    sizes = g.Cast(g.Max(lengths, 1), to=TensorProto.FLOAT)
    if model.ngrams and len(model.ngrams.weights):
        found = _ngrams_found(g, model.ngrams, digits, starts, gap)
        logits = _add_ngram_scores(g, logits, model.ngrams, weights.classes, found, g.Sqrt(sizes))
    probabilities = _probabilities(g, model, _damped(g, model, logits, digits, sizes))
    shape: list[Any]
    output, shape = "probabilities", ["batch", weights.classes]
    if isinstance(model.head, Score):
        output, shape = "score", ["batch"]
        g.MatMul(probabilities, np.array(model.head.bins, np.float32))
    g.proto.node[-1].output[0] = output

    for name in ("input_ids", "attention_mask"):
        g.proto.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]))
    g.proto.output.append(helper.make_tensor_value_info(output, TensorProto.FLOAT, shape))
    used = {node.domain for node in g.proto.node}
    opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items() if domain in used]
    return helper.make_model_gen_version(g.proto, opset_imports=opsets, producer_name="textcnn")


def _damped(g: _Graph, model: Model, logits: str, digits: str, sizes: str) -> str:
    """As `Head.damped`, by each text's evidence."""
    table = np.pad(model.familiarity.take(np.arange(model.tokenizer.size), mode="clip"), (1, 0))  # 0 is padding.
    total = g.ReduceSum(g.Gather(g.Cast(table, to=TensorProto.FLOAT), digits), [1])
    evidence = g.Clip(g.Div(total, g.Mul(sizes, np.float32(FAMILIARITY_UNIT))), np.float32(MIN_EVIDENCE), np.float32(1))
    return g.Add(g.Mul(g.Sub(np.float32(1), evidence), np.float32(model.head.neutral_logit)), g.Mul(logits, evidence))


def _probabilities(g: _Graph, model: Model, logits: str) -> str:
    head, one = model.head, np.float32(1)
    if isinstance(head, Sigmoid):
        scores = g.Softplus(g.Add(g.Mul(logits, np.float32(head.slope)), np.float32(head.shift)))
        scores = g.Min(scores, np.float32(MAX_SOFTPLUS))
        divisor = g.Pow(g.Add(g.ReduceSum(scores, [1]), one), np.float32(head.exponent))
        return g.Sub(one, g.Exp(g.Mul(scores, g.Div(np.float32(-head.gain), divisor))))
    assert isinstance(head, Softmax)
    shares = g.Softmax(logits)
    if not head.noise:
        return shares
    return g.Add(g.Mul(shares, np.float32(1 - head.noise)), np.float32(head.noise / len(model.labels)))


def _lay_out(g: _Graph, gap: int, max_length: int | None) -> tuple[str, str]:
    """Each text's ids plus 1, from column `gap` on and between zeros, on whichever side the caller padded.

    Returns those digits (batch, columns), and the texts' lengths (batch, 1).
    """
    mask = "attention_mask"
    ranks = g.CumSum(mask, 1)
    if max_length:
        mask = g.Where(g.Greater(ranks, max_length), 0, mask)
    zeros = g.Expand(0, g.Add(g.Shape(mask), [0, 2 * gap + MAX_NGRAM - 1]))
    own = g.Mul(g.Add("input_ids", 1), mask)
    return g.ScatterElements(zeros, g.Add(ranks, gap - 1), own, axis=1, reduction="add"), g.ReduceSum(mask, [1])


def _features(g: _Graph, model: Model, digits: str, lengths: str, starts: str, gap: int) -> str:
    """(batch, features). A tap is one position of one bank's filters, and a window is a sum of a row for each tap.

    Windows past a text's last repeat that one, so pooling needs no mask.
    """
    weights = model.weights
    taps = [(width, place, *margins(weights.padding, width)) for width in weights.widths for place in range(width)]
    width, place, before, after = np.array(taps).T[:, :, None]  # Each (taps, 1).
    tables, slots = _tables(g, model, digits)

    last = g.Max(g.Add(g.Unsqueeze(lengths, [2]), before + after - width), 0)  # Where the last window starts
    places = g.Add(g.Min(starts, last), gap - before + place)  # (batch, taps, windows)
    slots_by_tap = g.Split(
        g.GatherElements(slots, g.Flatten(places), axis=1), axis=1, outputs=len(taps), num_outputs=len(taps)
    )
    rows = map(g.Gather, tables, slots_by_tap, strict=True)  # Each (batch, windows, filters).
    pooled = [g.ReduceMax(reduce(g.Add, islice(rows, size)), [1], keepdims=0) for size in weights.widths]
    return getattr(g, _ACTIVATIONS[weights.activation])(g.Add(g.Concat(*pooled, axis=1), weights.filter_bias))


def _tables(g: _Graph, model: Model, digits: str) -> tuple[list[str], str]:
    """For each tap, every token's response to it; and each digit's row in those tables.

    The tables of a whole vocabulary depend on no input, so the runtime computes them once, at load. Where they would
    be too large, each batch has tables of its own distinct tokens.
    """
    weights = model.weights
    vectors, slots = np.pad(weights.vectors, ((1, 0), (0, 0))), digits
    if 4 * len(vectors) * sum(weights.widths) * weights.num_filters > MAX_TABLE_BYTES:
        distinct, _, flat = g.Unique(digits, outputs=3)
        vectors, slots = g.Gather(vectors, distinct), g.Reshape(flat, g.Shape(digits), allowzero=1)
    vectors = g.Cast(vectors, to=TensorProto.FLOAT)
    if not model.quantization:
        return [g.MatMul(vectors, tap.T) for bank in weights.filters for tap in bank], slots
    by_bank = zip(weights.filters, model.quantization.table_steps.reshape(len(weights.filters), -1), strict=True)
    return [g.Mul(g.Round(g.MatMul(vectors, tap.T / steps)), steps) for bank, steps in by_bank for tap in bank], slots


def _ngrams_found(g: _Graph, ngrams: Ngrams, digits: str, starts: str, gap: int) -> str:
    """(batch, places): the numbers of each text's n-grams, filled up with the number after the last."""
    # The keys of the n-grams at each start. One that runs past its text ends in the digit 0, as no real key does.
    places = np.arange(MAX_NGRAM)[:, None]
    powers = np.tril(1 << ID_BITS * abs(places - places.T))
    keys = g.MatMul(powers, g.Gather(digits, g.Add(starts, places + gap), axis=1))  # (batch, sizes, starts)
    count = len(ngrams.keys)
    found = g.LabelEncoder(
        g.Flatten(keys), domain="ai.onnx.ml",
        keys_int64s=ngrams.keys.tolist(), values_int64s=range(count), default_int64=count,
    )  # fmt: skip
    # An n-gram counts once in a text: sort them, and drop each that equals the one before it.
    found, _ = g.TopK(found, g.Shape(found, start=1), outputs=2)
    return g.Where(g.Equal(found, g.Pad(found, [0, 1, 0, -1], count)), count, found)


def _add_ngram_scores(g: _Graph, logits: str, ngrams: Ngrams, class_count: int, found: str, divisors: str) -> str:
    classes, weights = ngrams.padded()  # The last row is for n-grams that are not known.
    scaled = g.Mul(g.Cast(weights, to=TensorProto.FLOAT), np.float32(ngrams.scale))  # The runtime does this at load.
    if class_count <= MAX_DENSE_CLASSES:
        zeros = g.Expand(np.float32(0), [len(classes), class_count])
        table = g.ScatterElements(zeros, classes, scaled, axis=1, reduction="add")  # So it does this.
        return g.Add(logits, g.Div(g.ReduceSum(g.Gather(table, found), [1], keepdims=0), divisors))
    strengths = g.Div(g.Flatten(g.Gather(scaled, found)), divisors)
    return g.ScatterElements(logits, g.Flatten(g.Gather(classes, found)), strengths, axis=1, reduction="add")
