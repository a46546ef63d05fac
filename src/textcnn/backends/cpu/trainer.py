"""The arrays that the training kernels work on."""

from dataclasses import replace

import numpy as np

from textcnn._utils.jit import zeros
from textcnn._utils.simd import GROUP, HAS_PAIRS, LANES, ROWS
from textcnn._utils.struct import Struct
from textcnn._utils.threads import share, thread_count
from textcnn.backends import Examples, Steps
from textcnn.backends.cpu import layout, step
from textcnn.backends.cpu.layout import round_up
from textcnn.backends.cpu.scheduler import new_counters
from textcnn.backends.cpu.state import SHARDS, Buffers, Data, Hyperparameters, Parameters, Workspace
from textcnn.errors import TextCNNError
from textcnn.settings import Settings
from textcnn.weights import Weights

MAX_THREADS = 8  # A step has too few tasks for more.
# Under Adam, a softmax over at least twice SAMPLED_CLASSES is sampled. One class in 19 scored 2 points below one in 8.
SAMPLED_CLASSES, SPARSEST_SAMPLE = 256, 8


class CpuTrainer:
    def __init__(self, weights: Weights, examples: Examples, settings: Settings, n_jobs: int | None = None) -> None:
        self._start, self._steps = weights, 0
        self._threads = min(thread_count(n_jobs), MAX_THREADS)
        self._shape = shape = layout.shape_of(weights, filters=-(-weights.num_filters // SHARDS))
        bank, number = np.divmod(np.arange(weights.features), weights.num_filters)
        shard, place = np.divmod(number, shape.filters)
        self._places = (shard * len(shape.banks) + bank) * shape.padded_filters + place  # of the features, once padded
        sampled = shape.classes >= 2 * SAMPLED_CLASSES and settings.optimizer == "adam" and not examples.multi_label
        self._options = Hyperparameters(
            batch_size=settings.batch_size,
            adam=settings.optimizer == "adam",
            vector_rate=0.0 if settings.variant == "static" else settings.vector_rate,
            dropout=int(settings.dropout * 2**32),
            token_dropout=int(settings.token_dropout * 2**32),
            max_norm=settings.max_norm,
            smoothing=settings.label_smoothing,
            multi_label=examples.multi_label,
            every=min(round(shape.classes / SAMPLED_CLASSES), SPARSEST_SAMPLE) if sampled else 1,
        )
        banks = [layout.padded(bank, len(bank), SHARDS * shape.filters, shape.dim) for bank in weights.filters]
        shards = [
            layout.columns_of(shard) for shard in zip(*(np.split(bank, SHARDS, 1) for bank in banks), strict=True)
        ]
        filters = np.stack([layout.in_slices(columns, round_up(len(columns))) for columns in shards])
        self._weights = Parameters(
            layout.padded(weights.vectors, len(weights.vectors), round_up(shape.dim)),
            layout.padded(filters, *filters.shape),
            self._spread(weights.filter_bias),
            self._spread(layout.padded(weights.output, round_up(shape.classes), weights.features)),
            layout.padded(weights.output_bias, round_up(shape.classes)),
        )
        self._moments = Parameters(*(zeros((2 * len(array), *array.shape[1:])) for array in self._weights))
        self._last_step, slices = zeros((len(weights.vectors),), np.int64), filters.shape[1]
        workspaces = [
            Workspace(
                zeros((len(self._weights.filter_bias), LANES)),
                zeros((slices * LANES, LANES), np.int32 if HAS_PAIRS else np.float32),
                **_room_to_round(slices, LANES),
            )
            for _ in range(self._threads)
        ]
        self._workspaces = list(map(Struct, workspaces))
        self.load(examples)

    def load(self, examples: Examples) -> None:
        examples.check(self._start)
        self._examples, (_, slices, columns, _) = examples, self._weights.filters.shape
        tokens, labels = examples.tokens, examples.labels
        self._data = Data(
            _plain(tokens.ids), _plain(tokens.offsets), _plain(labels.ids), _plain(examples.targets.shares),
            _plain(labels.offsets), examples.row_weights.astype(np.float32), int(examples.blank),
        )  # fmt: skip
        self._batch = batch = self._new_buffers()
        self._state = list(map(Struct, (self._shape, self._data, self._options, self._weights, self._moments, batch)))
        groups, shares = len(batch.losses) // GROUP, len(batch.shares)
        tasks = {
            step.LAY_OUT: 1,
            step.LOOK_UP: shares - shares % len(batch.inputs),
            step.CONVOLVE: SHARDS * columns // LANES,
            step.POOL: SHARDS * groups,
            step.SCORE: shares,
            step.LOSS: groups,
            step.LIST_HITS: len(batch.real) // LANES,
            step.UPDATE_FILTERS: SHARDS * slices,
            step.UPDATE_REST: shares,
        }
        self._tasks = np.array([tasks[phase] for phase in range(len(tasks))])

    def _spread(self, by_feature: np.ndarray) -> np.ndarray:
        """With the last axis over padded features."""
        features = SHARDS * len(self._shape.banks) * self._shape.padded_filters
        spread = zeros((*by_feature.shape[:-1], features), by_feature.dtype)
        spread[..., self._places] = by_feature
        return spread

    def _new_buffers(self) -> Buffers:
        """Room for the largest batch that any order could make."""
        shape, lengths = self._shape, self._examples.tokens.lengths
        vocabulary, slices = len(self._weights.vectors), self._weights.filters.shape[1]
        classes, features = self._weights.output.shape
        texts = round_up(min(self._options.batch_size, len(lengths)), GROUP)
        self._room = int(np.sort(lengths)[-texts:].sum())
        places = self._room + (texts + 1) * shape.gap
        spare = texts + ROWS  # Tiles reach past the last text, and past the last class.
        stride = (round_up(classes + ROWS) // LANES | 1) * LANES  # An odd number spreads rows over the cache's sets.
        copies = min(self._threads, SHARDS)
        slots = 1 + min(vocabulary, self._room) + ROWS
        if max(places, slots * shape.stride) >= 2**31:
            raise TextCNNError(f"A batch could hold {self._room:,} tokens, too many. Lower batch_size or max_length.")
        return Buffers(
            slot_of=np.full(vocabulary, -1, np.int32),
            tokens=zeros((slots,), np.int32),
            used=zeros((1,), np.int64),
            shares=zeros((self._threads, slots), np.int32),
            last_step=self._last_step,
            slots=zeros((places,), np.uint32),
            input_slots=zeros((places,), np.uint32),
            starts=zeros((texts + 1,), np.int64),
            inputs=zeros((copies, slices, slots, LANES)),
            **_room_to_round(slices, slots, copies),
            input_gradients=zeros((SHARDS, slices, slots, LANES)),
            tables=zeros((SHARDS, slots, shape.stride)),
            real=self._spread(np.ones(len(self._places), np.float32)),
            numbers=self._spread(np.arange(len(self._places), dtype=np.uint32)),
            pooled=zeros((spare * features,)),
            activation_gradients=zeros((spare * features,)),
            argmax=zeros((texts * features,), np.int32),
            active=zeros((classes,), np.int32),
            active_count=zeros((1,), np.int64),
            log_counts=zeros((classes,)),
            place_of=np.full(classes, -1, np.int32),
            labels=zeros((texts * int(self._examples.labels.lengths.max()),), np.int32),
            label_offsets=zeros((texts + 1,), np.int64),
            active_output=zeros((features // LANES, classes, LANES)),
            active_bias=zeros((classes,)),
            bias_gradients=zeros((classes,)),
            logits=zeros((spare, stride)),
            logit_gradients=zeros((spare, stride)),
            losses=zeros((texts,), np.float64),
            hit_counts=zeros((features,), np.int32),
            hit_gradients=zeros((features, texts)),
            hit_windows=zeros((features, texts), np.uint32),
        )

    def run(self, steps: Steps) -> float:
        size, offsets = self._options.batch_size, self._data.offsets
        steps.check(self._examples, size)
        sizes = np.add.reduceat(offsets[steps.order + 1] - offsets[steps.order], range(0, len(steps.order), size))
        if sizes.max() > self._room or min(size, len(steps.order)) > len(self._batch.losses):
            raise ValueError("A batch may not repeat rows.")
        schedule = steps.order.astype(np.int64), steps.rates.astype(np.float64), steps.seeds.astype(np.uint32)
        counters = new_counters(self._tasks.sum())
        self._batch.losses[:] = 0

        def work(thread: int) -> None:
            own = thread, self._threads, self._workspaces[thread]
            step.run_steps(*self._state, *schedule, self._steps, self._tasks, counters, *own)

        share(work, self._threads)
        self._steps += len(steps.rates)
        return float(self._batch.losses.sum())

    def weights(self) -> Weights:
        now, shape = self._weights, self._shape
        columns = now.filters.swapaxes(1, 2).reshape(SHARDS, now.filters.shape[2], -1)[..., : shape.dim]
        banks = (
            np.hstack(
                [shard[first : first + width * shape.filters].reshape(width, shape.filters, -1) for shard in columns]
            )
            for width, first, _, _ in shape.banks
        )
        return replace(
            self._start,
            vectors=now.vectors[:, : shape.dim].copy(),
            filters=tuple(np.ascontiguousarray(bank[:, : self._start.num_filters]) for bank in banks),
            filter_bias=now.filter_bias[self._places],
            output=now.output[: shape.classes].take(self._places, axis=1),
            output_bias=now.output_bias[: shape.classes].copy(),
        )


def _room_to_round(slices: int, rows: int, *copies: int) -> dict[str, np.ndarray]:
    rounded = zeros((*copies, -(-slices // 2), rows, 2 * LANES), np.int16)
    return {"rounded": rounded, "pairs": rounded.view(np.int32), "units": zeros((*copies, rows))}


def _plain(array: np.ndarray) -> np.ndarray:
    """Contiguous and writable, as Numba would compile everything again for any other kind of array."""
    return np.require(array, requirements=["C", "W"])
