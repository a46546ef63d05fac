"""The forward pass, shared by training and prediction. Nothing here waits for the device.

As in the Numba backend, the *table* holds each distinct token's product with every tap of every filter, a token's
*slot* is its row there, and slot 0 is the zero vector. Texts lie end to end with zeros between them, and one window
of each width starts at every *place*.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from textcnn.backends.torch.devices import upload
from textcnn.weights import Weights, margins

CHUNK = 1 << 23  # Responses held at once, however long the texts are.
ACTIVATE: dict[str, Callable[[Tensor], Tensor]] = {"relu": torch.relu, "tanh": torch.tanh, "identity": torch.positive}


class Places(NamedTuple):
    text: Tensor  # int64 (places,): the text that the place belongs to
    position: Tensor  # int64 (places,): in that text; below 0 in the zeros before it
    is_token: Tensor  # bool (places,)
    no_window: Tensor  # bool (places, banks, 1): the padding allows this bank no window from here


def spread(lengths: Tensor, total: int) -> tuple[Tensor, Tensor]:
    """For rows laid end to end: each item's row, and its position in it. Knowing the total saves asking the device."""
    row = torch.repeat_interleave(lengths, output_size=total)
    return row, torch.arange(total, device=lengths.device) - (lengths.cumsum(0) - lengths)[row]


class Convolution:
    """The geometry of the filters. A *tap* is one of a bank's `width` slices; taps are counted through all banks."""

    def __init__(self, weights: Weights, device: torch.device) -> None:
        widths = np.array(weights.widths)
        before, after = np.array([margins(weights.padding, width) for width in weights.widths]).T
        self.gap, self.taps = max(weights.widths), sum(weights.widths)
        self._filters, self._features = weights.num_filters, weights.features
        self._first, self._last, self._first_tap, self._bank, self._shift, self._tap = (
            upload(array, device, torch.int64)
            for array in (
                -before,  # A bank's first window starts here, and its last one
                after - widths,  # this far from the text's end.
                np.cumsum(widths) - widths,
                np.repeat(np.arange(len(widths)), widths),
                np.concatenate([np.arange(width) for width in widths]),
                np.arange(self.taps),
            )
        )

    def places(self, lengths: Tensor, tokens: int) -> Places:
        """A text takes `gap - 1` zeros, its tokens, and one more zero, at which an empty text's window can start."""
        text, position = spread(lengths + self.gap, tokens + len(lengths) * self.gap)
        position -= self.gap - 1
        start, length = position[:, None], lengths[text, None]
        no_window = (start < self._first) | (start > torch.maximum(length + self._last, self._first))
        return Places(text, position, ((start >= 0) & (start < length))[:, 0], no_window[:, :, None])

    def pool(
        self, table: Tensor, slots: Tensor, text: Tensor, no_window: Tensor, texts: int, argmax: Tensor | None = None
    ) -> Tensor:
        """Max-over-time pooling, before the bias: float32 (texts, features).

        table: (slots, taps * filters). slots: int64, one for each place and `gap` zeros more.
        `argmax`, int32 (texts, features), gets the place of each filter's first best window.
        """
        best = table.new_full((texts, self._features), -torch.inf)
        windows, size = slots.unfold(0, self.gap, 1), max(1, CHUNK // self._features)
        for first in range(0, len(text), size):
            last = min(first + size, len(text))
            responses = self._responses(table, windows[first:last]).masked_fill_(no_window[first:last], -torch.inf)
            responses = responses.flatten(1)
            owner = text[first:last, None].expand_as(responses)
            earlier, best = best, best.scatter_reduce(0, owner, responses, "amax")
            if argmax is not None:
                place = torch.arange(first, last, dtype=torch.int32, device=table.device)[:, None]
                # Written so that NaN, which compares false, still leaves a place that exists.
                rivals = torch.where(responses < best.index_select(0, text[first:last]), len(text) - 1, place)
                argmax.masked_fill_(best > earlier, len(text) - 1).scatter_reduce_(0, owner, rivals, "amin")
        return best

    def _responses(self, table: Tensor, windows: Tensor) -> Tensor:
        """`w . x[i : i + width]` as a sum of one slice of each token's row (equation 2): (places, banks, filters)."""
        slices = torch.add(self._tap, windows.index_select(1, self._shift), alpha=self.taps).flatten()
        bags = torch.arange(0, len(slices), self.taps, device=table.device)[:, None] + self._first_tap
        sums = functional.embedding_bag(slices, table.view(-1, self._filters), bags.flatten(), mode="sum")
        return sums.view(len(windows), -1, self._filters)

    def table_gradient(self, upstream: Tensor, argmax: Tensor, slots: Tensor, rows: int) -> Tensor:
        """From the gradient at each winning window, (texts, features), to that at the table's `rows` rows.

        A GPU adds in no fixed order. So the upstream are first rounded to a grid on which float64 adds them exactly, in
        any order; the grid is some 2**-50 of a feature's total, far finer than float32.
        """
        offset = 4 * upstream.abs().sum(0, dtype=torch.float64)
        terms, places = (
            each.view(len(each), -1, self._filters).index_select(1, self._bank)
            for each in (upstream + offset - offset, argmax)
        )
        gradient = terms.new_zeros((rows, self.taps, self._filters))
        return gradient.scatter_add_(0, slots[places + self._shift[:, None]], terms).flatten(1).float()
