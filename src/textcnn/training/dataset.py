"""A caller's texts, labels and weights, checked against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from textcnn._utils.locks import cached_property
from textcnn.errors import TextCNNError
from textcnn.targets import Labels, Targets, as_scores, as_targets
from textcnn.text.strings import as_texts, taken
from textcnn.training.copies import duplicate_groups
from textcnn.training.weighting import row_weights


@dataclass(frozen=True)
class TrainingRows:
    texts: pa.LargeStringArray
    targets: Targets
    weights: np.ndarray  # float32 (rows,), all above 0, with a mean near 1
    groups: np.ndarray | None = None  # int64 (rows,): rows with the same number stay on one side of a split.
    sources: np.ndarray | None = None  # int64 (rows,): shared by rows that are cut from one text; see `distinct`.
    class_weight: Any = None  # As it was given. It is already part of `weights`.
    unlabelled: pa.LargeStringArray | None = None
    teachers: tuple[Any, ...] = ()  # See `training.distillation`.

    def __len__(self) -> int:
        return len(self.targets)

    @cached_property
    def distinct(self) -> np.ndarray:
        """(rows,): a number for each row, which its copies and parts share."""
        return duplicate_groups(self.texts) if self.sources is None else self.sources

    def take(self, rows: np.ndarray) -> TrainingRows:
        groups, sources = (None if each is None else each[rows] for each in (self.groups, self.sources))
        texts, targets = taken(self.texts, rows), self.targets.take(rows)
        return replace(self, texts=texts, targets=targets, weights=self.weights[rows], groups=groups, sources=sources)

    @classmethod
    def join(cls, parts: Sequence[TrainingRows], sources: np.ndarray | None = None) -> TrainingRows:
        """Labelled rows only, with no groups."""
        texts, targets = pa.concat_arrays([part.texts for part in parts]), Targets.join([p.targets for p in parts])
        weights = np.concatenate([part.weights for part in parts])
        return cls(texts, targets, weights, sources=sources, class_weight=parts[0].class_weight)


def training_rows(
    texts: Any, labels: Any, known: Labels | None = None, sample_weight: Any = None, class_weight: Any = None,
    *, regression: bool = False, groups: np.ndarray | None = None,
) -> TrainingRows:  # fmt: skip
    """Rows of weight 0 are left out. New classes follow the `known` ones."""
    texts = as_texts(texts)
    targets = as_scores(labels, known) if regression else as_targets(labels, known)
    check_paired(texts, targets)
    if len(targets.labels) < 2:
        raise TextCNNError(
            f"Training needs at least two classes, but the labels hold only {list(targets.labels.names)}."
        )
    weights = row_weights(targets, sample_weight, class_weight)
    if isinstance(class_weight, Mapping):
        class_weight = [[name, float(class_weight[name])] for name in targets.labels.names if name in class_weight]
    rows = TrainingRows(texts, targets, weights, groups, class_weight=class_weight)
    return rows if weights.all() else rows.take(np.flatnonzero(weights))


def check_paired(texts: pa.LargeStringArray, targets: Targets) -> None:
    if len(texts) != len(targets):
        raise TextCNNError(f"Got {len(texts):,} texts but {len(targets):,} labels; each text needs its label.")
    if not len(texts):
        raise TextCNNError("There are no rows: the lists of texts and labels are empty.")
