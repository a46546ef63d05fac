"""Why a text got its label or score: the phrases behind one output, whose weights add up to it exactly."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from textcnn._utils.percent import probability
from textcnn.errors import TextCNNError
from textcnn.explain.attribution import HIGHER, attributions, bias_logits
from textcnn.heads import Score
from textcnn.model.model import Model

TOWARDS, AGAINST = (66, 146, 230), (240, 130, 40)  # Blue and orange, which colour-blind readers can tell apart.

_MARKED = """<span dir="auto" style="white-space: pre-wrap; overflow-wrap: anywhere">
{%- for piece in it.pieces() %}{% if piece.shade -%}
<mark style="color: inherit; background: rgb({{ piece.color | join(' ') }} / {{ '%.2f' % piece.shade }})" \
title="{{ it.signed(piece.weight) }}">{{ piece.text }}</mark>
{%- else %}{{ piece.text }}{% endif %}{% endfor %}</span>"""
_CARD = """<div><p><b>{{ it.headline }}</b>{% if it.value is none %}, logit {{ it.signed(it.logit) }}{% endif %}, \
bias {{ it.signed(it.bias) }}</p><p>{{ it.marked() }}</p><table>
{% for span in it.strongest() %}<tr><td>{{ it.signed(span.weight) }}</td>\
<td style="text-align: left">{{ span.text }}</td></tr>{% endfor %}</table></div>"""


@dataclass(frozen=True)
class Span:
    """`text` is `explanation.text[start:end]`. A weight above 0 pushes towards the label, one below 0 against it."""

    start: int
    end: int
    weight: float
    text: str


@dataclass(frozen=True)
class Piece:
    """A stretch of text with one colour."""

    text: str
    weight: float
    shade: float  # The colour's opacity, from 0 to 0.7.

    @property
    def color(self) -> tuple[int, int, int]:
        return TOWARDS if self.weight > 0 else AGAINST


@dataclass(frozen=True)
class Explanation:
    """`bias` plus the weights of the `spans` is `logit`. Spans may overlap, and come in falling order of weight.

    For a regression model `logit` is the predicted score, as is `value`, and there is no label or probability.
    """

    text: str
    label: Any
    logit: float  # Under a softmax, less the mean of all the classes' logits.
    bias: float
    probability: float | None
    spans: list[Span]

    @property
    def value(self) -> float | None:
        return self.logit if self.probability is None else None

    @property
    def headline(self) -> str:
        if self.probability is None:
            return f"score {self.signed(self.logit).removeprefix('+')}"
        return f"{self.label}: probability {probability(self.probability)}"

    def signed(self, weight: float) -> str:
        """With two decimals, or more for scores on a small scale."""
        scale = 1 if self.value is None else max(abs(self.logit), abs(self.bias)) or 1
        return f"{weight:+.{max(2, 2 - math.floor(math.log10(scale)))}f}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | ({} if self.value is None else {"value": self.value})

    def strongest(self, count: int = 5) -> list[Span]:
        """Up to `count` spans towards the label, then up to `count` against it."""
        towards = [span for span in self.spans[:count] if span.weight > 0]
        return towards + [span for span in self.spans[-count:] if span.weight < 0]

    def pieces(self) -> list[Piece]:
        """The whole text, cut at the spans' ends. Each span shares its weight evenly among the pieces that it holds."""
        cuts = sorted({0, len(self.text)}.union(*((span.start, span.end) for span in self.spans)))
        texts = [self.text[start:end] for start, end in pairwise(cuts)]
        solid, weights = np.array([not text.isspace() for text in texts]), np.zeros(len(texts))
        number = {cut: index for index, cut in enumerate(cuts)}
        for span in self.spans:
            held = slice(number[span.start], number[span.end])
            weights[held] += span.weight * solid[held] / max(1, solid[held].sum())
        shades = np.round(0.7 * np.abs(weights) / np.abs(weights).max(initial=1e-9), 2)
        return list(map(Piece, texts, weights.tolist(), shades.tolist(), strict=True))

    def marked(self) -> str:
        """The text as HTML, with its pieces coloured."""
        from markupsafe import Markup

        return Markup(_template(_MARKED).render(it=self))

    def _repr_html_(self) -> str:
        return _template(_CARD).render(it=self)


@cache
def _template(source: str) -> Any:
    from jinja2 import Template

    return Template(source, autoescape=True)


def explain(model: Model, text: str, label: Any = None) -> Explanation:
    """For `label`, or else for the likeliest one. A regression model takes no label."""
    if not isinstance(text, str):
        raise TextCNNError(f"Expected one text to explain, got {type(text).__name__}. Explain them one at a time.")
    likeliest = model.decide([text]).best[0]
    return next(explanations(model, [text], likeliest if label is None else np.array([model.class_of(label)])))


def explanations(model: Model, texts: Any, classes: np.ndarray) -> Iterator[Explanation]:
    """For each text, of its entry in `classes`; or of its score, whatever the entry."""
    head = model.head
    for block in attributions(model, texts, np.full_like(classes, HIGHER) if isinstance(head, Score) else classes):
        spans: list[list[Span]] = [[] for _ in block.texts]
        for row, start, end, weight in block.spans():
            spans[row].append(Span(start, end, weight, block.texts[row][start:end]))
        both = model.token_logits(block.tokens), bias_logits(model, block.tokens)
        own = np.arange(len(block.texts)), block.classes
        if isinstance(head, Score):
            totals, biases = (head.values(head.probabilities(logits)).tolist() for logits in both)
            labels = probabilities = [None] * len(totals)
        else:
            totals, biases = (head.centred(logits.T).T[own].tolist() for logits in both)
            labels, probabilities = (
                model.labels.array[block.classes].tolist(),
                head.probabilities(both[0])[own].tolist(),
            )
        for text, label, total, bias, chance, its in zip(
            block.texts, labels, totals, biases, probabilities, spans, strict=True
        ):
            yield Explanation(text, label, total, bias if its else total, chance, its)  # With no token, all is bias.
