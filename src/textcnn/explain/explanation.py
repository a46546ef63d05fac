"""Why a text got its label: the phrases behind one logit, whose weights add up to it exactly."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import cache
from itertools import pairwise
from typing import Any

import numpy as np

from textcnn.data.names import listing
from textcnn.errors import TextCNNError
from textcnn.explain.attribution import attributions, centred
from textcnn.heads.ranking import probabilities_of
from textcnn.model.model import Model

TOWARDS, AGAINST = (66, 146, 230), (240, 130, 40)  # Blue and orange, which colour-blind readers can tell apart.

_MARKED = """<span dir="auto" style="white-space: pre-wrap; overflow-wrap: anywhere">
{%- for piece in pieces %}{% if piece.shade -%}
<mark style="color: inherit; background: rgb({{ piece.color | join(' ') }} / {{ '%.2f' % piece.shade }})" \
title="{{ '%+.2f' % piece.weight }}">{{ piece.text }}</mark>
{%- else %}{{ piece.text }}{% endif %}{% endfor %}</span>"""
_CARD = """<div><p><b>{{ it.label }}</b>: probability {{ '%.1f' % (100 * it.probability) }}%, \
logit {{ '%+.2f' % it.logit }}, bias {{ '%+.2f' % it.bias }}</p><p>{{ it.marked() }}</p><table>
{% for span in it.strongest() %}<tr><td>{{ '%+.2f' % span.weight }}</td>\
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
    """`bias` plus the weights of the `spans` is `logit`. Spans may overlap, and come in falling order of weight."""

    text: str
    label: Any
    logit: float  # With one label a text: less the mean of all the classes' logits.
    bias: float
    probability: float
    spans: list[Span]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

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
        return list(map(Piece, texts, weights.tolist(), shades.tolist()))

    def marked(self) -> str:
        """The text as HTML, with its pieces coloured."""
        from markupsafe import Markup

        return Markup(_template(_MARKED).render(pieces=self.pieces()))

    def _repr_html_(self) -> str:
        return _template(_CARD).render(it=self)


@cache
def _template(source: str) -> Any:
    from jinja2 import Template

    return Template(source, autoescape=True)


def explain(model: Model, text: str, label: Any = None) -> Explanation:
    """For `label`, or else for the likeliest one."""
    if not isinstance(text, str):
        raise TextCNNError(f"Expected one text to explain, got {type(text).__name__}. Explain them one at a time.")
    likeliest = model.decide([text]).best[0]
    return next(explanations(model, [text], likeliest if label is None else np.array([_class_of(model, label)])))


def explanations(model: Model, texts: Any, classes: np.ndarray) -> Iterator[Explanation]:
    """For each text, of its entry in `classes`."""
    biases = centred(model.weights.output_bias, model)
    for block in attributions(model, texts, classes):
        logits = model.token_logits(block.tokens)
        probabilities = probabilities_of(logits, model.labels.multi_label, model.link)
        logits = centred(logits.T, model).T
        for row, (text, number) in enumerate(zip(block.texts, block.classes, strict=True)):
            spans = [Span(start, end, weight, text[start:end]) for start, end, weight in block.spans(row)]
            logit, probability = float(logits[row, number]), float(probabilities[row, number])
            bias = float(biases[number]) if spans else logit  # With no token, all is bias.
            yield Explanation(text, model.labels.names[number], logit, bias, probability, spans)


def _class_of(model: Model, label: Any) -> int:
    """A label may also be given as a file spells it."""
    if isinstance(label, str | int | float | np.generic):
        for names in (model.labels.names, model.labels.as_text.names):
            if label in names:
                return names.index(label)
    raise TextCNNError(f"The model has no label {label!r:.60}. It has {listing(list(model.labels.as_text.names))}.")
