"""Rows of different lengths, stored flat."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, pairwise

import numpy as np

from textcnn._utils.spill import Spill, in_chunks, is_large, releasing


@dataclass(frozen=True)
class Ragged:
    """Row `i` is `ids[offsets[i]:offsets[i + 1]]`: a text's tokens, or a text's labels."""

    ids: np.ndarray  # int32 (total,)
    offsets: np.ndarray  # int64 (rows + 1,), from 0 to total

    @classmethod
    def from_lengths(cls, ids: np.ndarray, lengths: np.ndarray | Sequence[int]) -> Ragged:
        offsets = np.zeros(len(lengths) + 1, np.int64)
        np.cumsum(lengths, dtype=np.int64, out=offsets[1:])
        return cls(ids.astype(np.int32, copy=False), offsets)

    @classmethod
    def from_lists(cls, rows: Sequence[Sequence[int]]) -> Ragged:
        return cls.from_lengths(np.fromiter(chain.from_iterable(rows), np.int32), [len(row) for row in rows])

    @classmethod
    def join(cls, parts: Sequence[Ragged]) -> Ragged:
        if len(parts) == 1:
            return parts[0]
        ids = np.concatenate([part.ids for part in parts])
        return cls.from_lengths(ids, np.concatenate([part.lengths for part in parts]))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def lengths(self) -> np.ndarray:
        return self.offsets[1:] - self.offsets[:-1]

    @property
    def row_of_each(self) -> np.ndarray:
        """For each id, the row that holds it."""
        return np.repeat(np.arange(len(self)), self.lengths)

    def tolist(self) -> list[list[int]]:
        ids, offsets = self.ids.tolist(), self.offsets.tolist()
        return [ids[offsets[row] : offsets[row + 1]] for row in range(len(self))]

    def span(self, start: int, stop: int) -> Ragged:
        offsets = self.offsets[start : stop + 1]
        return Ragged(self.ids[offsets[0] : offsets[-1]], offsets - offsets[0])

    def take(self, rows: np.ndarray) -> Ragged:
        return self.pieces(self.offsets[rows], self.offsets[1:][rows] - self.offsets[rows])

    def places(self, rows: np.ndarray) -> np.ndarray:
        """Where the ids of these rows lie, to take the same entries from an array that runs beside `ids`."""
        return _runs(self.offsets[rows], self.offsets[1:][rows] - self.offsets[rows])

    def cut(self, length: int) -> Ragged:
        """The first `length` ids of each row."""
        return self.pieces(self.offsets[:-1], np.minimum(self.lengths, length))

    def pieces(self, starts: np.ndarray, lengths: np.ndarray) -> Ragged:
        """New rows, each a run of `ids`."""
        if not is_large(self.ids.nbytes):
            return Ragged.from_lengths(self.ids[_runs(starts, lengths)], lengths)
        ids = Spill()
        for chunk in releasing(zip(in_chunks(starts), in_chunks(lengths), strict=True)):
            ids.append(self.ids[_runs(*chunk)])
        return Ragged.from_lengths(np.frombuffer(ids.contents(), np.int32), lengths)

    def shared(self, sources: np.ndarray, limit: int) -> np.ndarray:
        """bool (limit,): which ids occur in rows with at least two different `sources`, which are 0 or more."""
        some_source, shared = np.full(limit, -1), np.zeros(limit, bool)
        edges = np.searchsorted(self.offsets, np.arange(0, len(self.ids), 1 << 20)).tolist()
        for first, last in releasing(
            pairwise([*edges, len(self)])
        ):  # A million ids at a time, which bounds the memory.
            part = self.span(first, last)
            own = np.repeat(sources[first:last], part.lengths)
            new = some_source[part.ids] < 0
            some_source[part.ids[new]] = own[new]
            shared[part.ids[some_source[part.ids] != own]] = True
        return shared

    @classmethod
    def from_indicators(cls, matrix: np.ndarray) -> Ragged:
        return cls.from_lengths(matrix.nonzero()[1], np.count_nonzero(matrix, axis=1))

    def indicators(self, columns: int) -> np.ndarray:
        """bool (rows, columns): which ids each row holds."""
        matrix = np.zeros((len(self), columns), bool)
        matrix[self.row_of_each, self.ids] = True
        return matrix

    def check(self, limit: int) -> None:
        """Raise unless a kernel can walk these rows and index an array of `limit` entries with their ids."""
        ids, offsets = self.ids, self.offsets
        if ids.ndim != 1 or offsets.ndim != 1 or ids.dtype != np.int32 or offsets.dtype != np.int64:
            raise ValueError("Expected flat int32 ids and int64 offsets.")
        if not len(offsets) or offsets[0] != 0 or offsets[-1] != len(ids) or (self.lengths < 0).any():
            raise ValueError("Offsets must rise from 0 to the number of ids.")
        if len(ids) and ids.view(np.uint32).max() >= limit:
            raise ValueError(f"Ids must lie between 0 and {limit - 1}.")


def _runs(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    places = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
    places += np.arange(len(places))
    return places
