"""What a model remembers of its training. Prediction depends on none of it but `columns`."""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Epoch:
    loss: float  # The mean over the training rows, with dropout on.
    dev_score: float | None  # Accuracy on the dev rows; with multi-label data, the likeliest label's precision.


@dataclass(frozen=True)
class Record:
    vectors: str = "random"
    revision: str | None = None  # The commit of those vectors, if they are a pinned Hugging Face model.
    coverage: float | None = None  # The share of the training words that the pretrained vectors had whole.
    rows: int = 0  # If it was trained more than once, the most that any training had.
    dev_rows: int = 0  # Those that calibrated it.
    seed: int = 0
    curve: tuple[Epoch, ...] = ()
    best_epoch: int = 0  # Counted from 1.
    temperature: float = 1.0  # The output layer has already been divided by it,
    ngram_weight: float = 1.0  # the n-grams' scale multiplied by this,
    shift: float = 0.0  # and this added to the output bias.
    columns: dict[str, Any] = field(default_factory=dict)  # How the training file was laid out.
    class_weight: str | list[list[Any]] | None = None  # "balanced", or pairs of a label and its weight.
    teaching: dict[str, Any] = field(default_factory=dict)  # What it learned from a teacher or unlabelled rows.

    def to_json(self) -> dict[str, Any]:
        values = asdict(self)
        return {key: values[name] for key, (name, _) in _KEYS.items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Record:
        """A key that an older format lacks keeps its default."""
        return cls(**{name: read(saved[key]) for key, (name, read) in _KEYS.items() if saved.get(key) is not None})


def _curve(saved: list[dict[str, Any]]) -> tuple[Epoch, ...]:
    return tuple(Epoch(float(each["loss"]), each["dev_score"] and float(each["dev_score"])) for each in saved)


def _class_weight(saved: Any) -> str | list[list[Any]]:
    return saved if isinstance(saved, str) else [[label, float(weight)] for label, weight in dict(saved).items()]


# The keys of the model file and of `inspect --json`, which never change; each one's field; and how it is read.
_KEYS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "vectors": ("vectors", str),
    "revision": ("revision", str),
    "coverage": ("coverage", float),
    "rows": ("rows", int),
    "dev_rows": ("dev_rows", int),
    "seed": ("seed", int),
    "curve": ("curve", _curve),
    "best_epoch": ("best_epoch", int),
    "temperature": ("temperature", float),
    "vote_weight": ("ngram_weight", float),
    "shift": ("shift", float),
    "columns": ("columns", dict),
    "class_weight": ("class_weight", _class_weight),
    "teaching": ("teaching", dict),
}
