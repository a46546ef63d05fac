"""`predict -o FOLDER/`: shards are labelled side by side, each from its first byte to its last on one thread."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from dataclasses import replace

import pyarrow as pa

from textcnn._utils.terminal import progress_bar, say
from textcnn._utils.threads import map_in_threads
from textcnn.data import Rows
from textcnn.data.options import Request
from textcnn.data.readers.folders import Source
from textcnn.data.rows import rows_of
from textcnn.data.writers.shards import Shard, ShardFolder

Results = tuple[Rows, dict[str, pa.Array], int]  # The rows to keep, their new columns, and how many were read.


def label_shards(
    folder: ShardFolder, request: Request, label: Callable[[Rows], Results], skip_bad_rows: bool, threads: int | None
) -> None:
    if folder.finished:
        say(f"Shards finished already: {len(folder.finished):,} of {len(folder.finished) + len(folder.pending):,}.")
    total, done = sum(shard.size for _, shard in folder.pending), 0
    counting, interrupted, announced = threading.Lock(), threading.Event(), set[str]()

    def on_read(size: int) -> None:
        nonlocal done
        if interrupted.is_set():
            raise CancelledError
        with counting:
            done += size
            bar(done / max(total, 1))

    def label_shard(pending: tuple[Source, Shard]) -> None:
        source, shard = pending
        try:
            with folder.open(shard) as writer:
                own = replace(
                    request, large_blocks=True, on_read=on_read, on_bad_row=writer.set_aside if skip_bad_rows else None
                )
                # With fewer shards than threads, reading, labelling and writing overlap within each.
                map_in_threads(label, rows_of(source, own, announced), threads, lambda results: writer.write(*results))
        except KeyboardInterrupt:
            interrupted.set()
            raise

    with progress_bar(f"Labelling {total / 1e6:,.1f} MB", force=True) as bar:
        bar(0)  # The first block would give a wild estimate of the time left.
        try:
            map_in_threads(label_shard, folder.pending, threads)
        finally:
            interrupted.set()
