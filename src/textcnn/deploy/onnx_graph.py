"""`Model.probabilities` from token ids, as an ONNX graph."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from textcnn.errors import needs_extra
from textcnn.model import Model
from textcnn.model.model import EMPTY_DAMPING
from textcnn.ngrams import ID_BITS, Ngrams
from textcnn.settings import MAX_NGRAM
from textcnn.weights import Weights, margins

with needs_extra("onnx"):
    from onnx import ModelProto, TensorProto, helper, numpy_helper

OPSETS = {"": 18, "ai.onnx.ml": 2}
MAX_TABLE_BYTES = 256 << 20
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
    columns = g.Gather(g.Shape(digits), 1)
    starts = g.Range(0, g.Sub(columns, gap + MAX_NGRAM - 1), 1)  # Enough windows for any padding
    features = _features(g, weights, digits, lengths, columns, starts, gap)
    logits = g.Gemm(features, weights.output, weights.output_bias, transB=1)
    sizes = g.Max(g.Cast(lengths, to=TensorProto.FLOAT), np.float32(EMPTY_DAMPING))  # Below 1 only if empty.
    if model.ngrams and len(model.ngrams.votes):
        logits = _add_votes(g, logits, model.ngrams, digits, starts, sizes, gap)
    if model.labels.multi_label:
        g.Sigmoid(logits)
    else:
        g.Softmax(g.Mul(logits, g.Min(sizes, np.float32(1))))
    g.proto.node[-1].output[0] = "probabilities"

    for name in ("input_ids", "attention_mask"):
        g.proto.input.append(helper.make_tensor_value_info(name, TensorProto.INT64, ["batch", "length"]))
    g.proto.output.append(helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, ["batch", weights.classes]))
    used = {node.domain for node in g.proto.node}
    opsets = [helper.make_opsetid(domain, version) for domain, version in OPSETS.items() if domain in used]
    return helper.make_model_gen_version(g.proto, opset_imports=opsets, producer_name="textcnn")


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


def _features(g: _Graph, weights: Weights, digits: str, lengths: str, columns: str, starts: str, gap: int) -> str:
    """(batch, features). A tap is one position of one bank's filters, and a window is a sum of a row for each tap.

    Windows past a text's last repeat that one, so pooling needs no mask.
    """
    taps = [(width, place, *margins(weights.padding, width)) for width in weights.widths for place in range(width)]
    width, place, before, after = np.array(taps).T[:, :, None, None]  # Each (taps, 1, 1).
    table, slots = _table(g, weights, digits)

    last = g.Max(g.Add(lengths, before + after - width), 0)  # (taps, batch, 1): where the last window starts
    text_starts = g.Unsqueeze(g.Range(0, g.Size(digits), columns), [1])
    places = g.Add(g.Min(starts, last), g.Add(text_starts, gap - before + place))  # (taps, batch, windows)
    rows = g.Add(g.Gather(g.Mul(slots, len(taps)), places), np.arange(len(taps))[:, None, None])
    rows_by_tap = iter(g.Split(rows, outputs=len(taps), num_outputs=len(taps)))
    pooled = []
    for size in weights.widths:
        responses = reduce(g.Add, (g.Gather(table, next(rows_by_tap)) for _ in range(size)))
        pooled.append(g.ReduceMax(responses, [0, 2], keepdims=0))  # From (1, batch, windows, filters).
    return getattr(g, _ACTIVATIONS[weights.activation])(g.Add(g.Concat(*pooled, axis=1), weights.filter_bias))


def _table(g: _Graph, weights: Weights, digits: str) -> tuple[str, str]:
    """Each token's response to each tap, in row `slot * taps + tap`; and the slots of the digits, flat.

    The table of a whole vocabulary depends on no input, so the runtime computes it once, at load. Where that would
    be too large, each batch has a table of its own distinct tokens.
    """
    vectors, filters = np.pad(weights.vectors, ((1, 0), (0, 0))), np.concatenate(weights.filters)
    if len(vectors) * filters[:, :, 0].nbytes <= MAX_TABLE_BYTES:
        slots = g.Reshape(digits, [-1])
    else:
        distinct, _, slots = g.Unique(digits, outputs=3)
        vectors = g.Gather(vectors, distinct)
    projected = g.MatMul(g.Cast(vectors, to=TensorProto.FLOAT), filters.reshape(-1, weights.dim).T)
    return g.Reshape(projected, [-1, weights.num_filters]), slots


def _add_votes(g: _Graph, logits: str, ngrams: Ngrams, digits: str, starts: str, sizes: str, gap: int) -> str:
    # The keys of the n-grams at each start. One that runs past its text ends in the digit 0, as no real key does.
    places = np.arange(MAX_NGRAM)[:, None]
    powers = np.tril(1 << ID_BITS * abs(places - places.T))
    keys = g.MatMul(powers, g.Gather(digits, g.Add(starts, places + gap), axis=1))  # (batch, sizes, starts)
    count = len(ngrams.keys)
    found = g.LabelEncoder(
        g.Flatten(keys), domain="ai.onnx.ml",
        keys_int64s=ngrams.keys.tolist(), values_int64s=range(count), default_int64=count,
    )  # fmt: skip
    # An n-gram votes once in a text: sort them, and drop each that equals the one before it.
    found, _ = g.TopK(found, g.Shape(found, start=1), outputs=2)
    found = g.Where(g.Equal(found, g.Pad(found, [0, 1, 0, -1], count)), count, found)

    # A row of ballots for each n-gram, filled up with votes of 0, and an empty row for n-grams that are not known.
    held = np.arange(ngrams.classes.lengths.max()) < np.append(ngrams.classes.lengths, 0)[:, None]
    classes, votes = np.zeros(held.shape, np.int32), np.zeros(held.shape, np.uint8)
    classes[held], votes[held] = ngrams.classes.ids, ngrams.votes
    scaled = g.Mul(g.Cast(votes, to=TensorProto.FLOAT), np.float32(ngrams.scale))  # The runtime does this at load.
    strengths = g.Div(g.Flatten(g.Gather(scaled, found)), g.Sqrt(sizes))
    return g.ScatterElements(logits, g.Flatten(g.Gather(classes, found)), strengths, axis=1, reduction="add")
