"""Dev rows and folds: stratified by class, with all copies of a text on one side."""

from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from textcnn.targets import Targets
from textcnn.text.strings import blocks_of


def duplicate_groups(texts: pa.LargeStringArray) -> np.ndarray:
    """A number for each text, counted from 0, shared by those that differ only in case or surrounding space."""
    plain = (pc.utf8_lower(pc.utf8_trim_whitespace(block)).to_pylist() for block in blocks_of(texts))
    hashes = np.fromiter(map(hash, chain.from_iterable(plain)), np.int64, len(texts))  # So no text is held twice.
    _, firsts, groups = np.unique(hashes, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[groups]  # By first occurrence, as hashes differ from process to process.


def _ranks(groups: np.ndarray, targets: Targets, rng: np.random.Generator) -> np.ndarray:
    """Each row's group's place when the groups are sorted by their rarest class, and shuffled within it."""
    rarity = np.argsort(np.argsort(targets.counts, kind="stable"))
    stratum = np.full(groups.max() + 1, len(rarity))
    np.minimum.at(stratum, groups[targets.rows.row_of_each], rarity[targets.rows.ids])
    return np.argsort(np.lexsort((rng.permutation(len(stratum)), stratum)))[groups]


def dev_rows(groups: np.ndarray, targets: Targets, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """bool (rows,): about `fraction` of each class, but never all of one."""
    ranks = _ranks(groups, targets, rng)
    dev = np.floor((ranks + 1) * fraction) > np.floor(ranks * fraction)
    rows, classes = targets.rows.row_of_each, targets.rows.ids
    lost = np.bincount(classes[~dev[rows]], minlength=len(targets.labels)) == 0
    return dev & ~np.isin(groups, groups[rows[lost[classes]]])


def fold_of_each(groups: np.ndarray, targets: Targets, folds: int, rng: np.random.Generator) -> np.ndarray:
    return _ranks(groups, targets, rng) % folds
