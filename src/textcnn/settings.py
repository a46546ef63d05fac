"""Everything that decides what training produces, and the two presets."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, fields, replace
from numbers import Integral, Real
from typing import Any

from textcnn.errors import TextCNNError

VARIANTS = ("rand", "static", "non-static", "multichannel")
ACTIVATIONS = ("relu", "tanh", "identity")
PADDINGS = ("full", "same", "valid")
MAX_CLASSES = 10_000
MAX_DIM = 8192
MAX_WIDTH = 64
MAX_NGRAM = 3


@dataclass(frozen=True)
class Recipe:
    """The part of a preset that is not a parameter. The defaults here are the paper's way."""

    scales_with_data: bool = False  # Filters, dropout, the vectors' rate and batches follow the rows and classes.
    filter_bound: float = 0.01  # Filters start uniform within this.
    normalizes_vectors: bool = False  # Pretrained vectors are centred, and given one length and a wider spread.
    ignores_korean_spacing: bool = False
    keeps_rare_words: bool = True  # Also those of one text alone, which a reader of the model file could then see.
    typo_copies: int = 0
    max_dev_rows: float = math.inf
    refit_rows: int = 0  # Up to so many rows, the model is trained again with its dev rows put back.


RECIPES = {
    "default": Recipe(
        scales_with_data=True,
        filter_bound=0.05,
        normalizes_vectors=True,
        ignores_korean_spacing=True,
        keeps_rare_words=False,
        typo_copies=3,
        max_dev_rows=5000,
        refit_rows=50_000,
    ),
    "paper": Recipe(),
}


@dataclass(frozen=True)
class Settings:
    """The defaults here are the `default` preset's, which `of` scales. `None` leaves a value to `recipe.adapted`."""

    preset: str = "default"
    variant: str = "non-static"
    vectors: str = "auto"
    filter_widths: tuple[int, ...] = (1, 2, 3)
    num_filters: int = 128
    embedding_dim: int = 128
    activation: str = "relu"
    padding: str = "full"
    max_length: int | None = None
    ngrams: int = MAX_NGRAM
    dropout: float = 0.5
    token_dropout: float = 0.1
    label_smoothing: float = 0.1
    max_norm: float = 0.0
    optimizer: str = "adam"
    learning_rate: float | None = None
    vector_rate: float = 0.04
    epochs: int | None = None
    batch_size: int = 32
    dev_fraction: float = 0.1

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field.name, value))

    @classmethod
    def of(cls, preset: str | None = None, *, classes: int | None = 2, rows: int = 0, **given: Any) -> Settings:
        """A preset for this many classes (None for scores) and rows, with the given values that are not None."""
        settings = PRESETS[_checked("preset", preset or "default")]
        # Half of the filters are far faster, and as accurate for two classes. With 6 to 15 they cost up to a point.
        if settings.recipe.scales_with_data and classes == 2 and rows < 30_000:
            settings = replace(settings, num_filters=64)
        if classes is None:  # Smoothing would draw every score towards the middle.
            settings, classes = replace(settings, label_smoothing=0.0), 2
        if settings.recipe.scales_with_data:
            # Two classes are soon overfitted; from 32 on, the network needs all its features and freer vectors.
            many = min(1.0, math.log2(classes / 2) / 4)
            ample = min(1.0, many + math.log2(max(1, rows / 10_000)) / 2)  # More rows are slower to overfit, too.
            settings = replace(settings, dropout=round(0.5 - 0.3 * ample, 2), vector_rate=round(0.04 * 10**many, 2))
            # In a small batch most of very many classes have no row, and Adam's steps for them are noise.
            # Larger batches are also faster, so large data gets them while an epoch keeps about a thousand steps.
            size = 128 if classes >= 256 or rows >= 120_000 else 64 if rows >= 60_000 else 32
            settings = replace(settings, batch_size=size)
        settings = settings.updated(**given)
        if settings.variant == "rand" and settings.vectors != "auto":
            raise TextCNNError(f"The variant 'rand' would ignore the vectors {settings.vectors!r}. Leave one out.")
        return settings

    def updated(self, **given: Any) -> Settings:
        """With those of the given values that are not None."""
        given = {name: value for name, value in given.items() if value is not None}
        if given.get("optimizer", self.optimizer) != self.optimizer:
            given.setdefault("learning_rate", None)  # The two optimisers' rates differ a thousandfold.
        return replace(self, **given)

    @property
    def recipe(self) -> Recipe:
        return RECIPES[self.preset]


_CHOICES = {
    "preset": tuple(RECIPES),
    "variant": VARIANTS,
    "activation": ACTIVATIONS,
    "padding": PADDINGS,
    "optimizer": ("adam", "adadelta"),
}
_COUNTS = {"num_filters": 4096, "embedding_dim": MAX_DIM, "max_length": 10**9, "epochs": 10**6, "batch_size": 2**16}
_SHARES = ("dropout", "token_dropout", "label_smoothing", "dev_fraction")


def _checked(name: str, value: Any) -> Any:
    """The value as a plain Python one, fit for JSON."""

    def is_count(number: Any, most: int) -> bool:
        return isinstance(number, Integral) and not isinstance(number, bool) and 1 <= int(number) <= most

    number = float(value) if isinstance(value, Real) else math.nan
    if name in _CHOICES:
        expected = "one of " + ", ".join(_CHOICES[name])
        if isinstance(value, str) and value in _CHOICES[name]:
            return str(value)
    elif name in _COUNTS:
        expected = f"a whole number from 1 to {_COUNTS[name]:,}"
        if is_count(value, _COUNTS[name]):
            return int(value)
    elif name in _SHARES:
        expected = "at least 0 and below 1"
        if 0 <= number < 1:
            return number
    elif name == "ngrams":
        expected = f"a whole number from 0 to {MAX_NGRAM}"
        if isinstance(value, Integral) and 0 <= number <= MAX_NGRAM:
            return int(value)
    elif name == "vectors":
        expected = "'auto', a path or a Hugging Face id"
        if isinstance(value, str | os.PathLike) and value:
            return os.fspath(value)
    elif name == "filter_widths":
        expected = f"1 to 16 whole numbers from 1 to {MAX_WIDTH}"
        widths = tuple(value) if isinstance(value, Iterable) else (value,)
        if 1 <= len(widths) <= 16 and all(is_count(width, MAX_WIDTH) for width in widths):
            return tuple(map(int, widths))
    elif name == "learning_rate":
        expected = "a number above 0"
        if 0 < number < math.inf:
            return number
    else:
        expected = "a finite number, 0 or more"
        if 0 <= number < math.inf:
            return number
    raise TextCNNError(f"{name} must be {expected}; got {value!r}.")


PRESETS = {
    "default": Settings(),
    "paper": Settings(
        preset="paper",
        filter_widths=(3, 4, 5),
        num_filters=100,
        embedding_dim=300,
        ngrams=0,
        token_dropout=0.0,
        label_smoothing=0.0,
        max_norm=3.0,
        optimizer="adadelta",
        learning_rate=1.0,
        vector_rate=1.0,
        epochs=25,
        batch_size=50,
    ),
}
