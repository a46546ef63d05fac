"""What a model remembers of its training. Prediction depends on none of it but `columns`."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Epoch:
    loss: float  # The mean over the training rows, with dropout on.
    dev_score: float | None  # Accuracy on the dev rows; with several labels a text, the likeliest one's precision.


@dataclass(frozen=True)
class Record:
    vectors: str = "random"
    coverage: float | None = None  # The share of the training words that the pretrained vectors had whole.
    rows: int = 0  # If it was trained more than once, the most that any training had.
    dev_rows: int = 0  # Those that calibrated it.
    seed: int = 0
    curve: tuple[Epoch, ...] = ()
    best_epoch: int = 0  # Counted from 1.
    temperature: float = 1.0  # The output layer has already been divided by it,
    vote_weight: float = 1.0  # the n-grams' scale multiplied by this,
    shift: float = 0.0  # and this added to the output bias.
    columns: dict[str, Any] = field(default_factory=dict)  # How the training file was laid out.

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Record":
        def optional(number: Any) -> float | None:
            return None if number is None else float(number)

        return cls(
            vectors=str(saved["vectors"]),
            coverage=optional(saved["coverage"]),
            rows=int(saved["rows"]),
            dev_rows=int(saved["dev_rows"]),
            seed=int(saved["seed"]),
            curve=tuple(Epoch(float(epoch["loss"]), optional(epoch["dev_score"])) for epoch in saved["curve"]),
            best_epoch=int(saved["best_epoch"]),
            temperature=float(saved["temperature"]),
            vote_weight=float(saved["vote_weight"]),
            shift=float(saved.get("shift", 0)),
            columns=dict(saved["columns"]),
        )
