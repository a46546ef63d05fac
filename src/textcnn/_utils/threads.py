"""The one thread pool, and the limit on BLAS's own."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import chain, count, islice
from numbers import Integral
from typing import TypeVar

from textcnn.errors import TextCNNError

Item = TypeVar("Item")
Result = TypeVar("Result")

_pool: ThreadPoolExecutor
_blas_lock: threading.Lock


def _start_afresh() -> None:
    global _pool, _blas_lock
    _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="textcnn")  # Threads start only on demand.
    _blas_lock = threading.Lock()


_start_afresh()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def thread_count(n_jobs: int | None) -> int:
    """Threads to use: None or -1 is every core that the process may run on, -2 all but one, and so on."""
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise TextCNNError(f"n_jobs (--threads) must be a number of threads, or -1 for all cores; got {n_jobs!r}.")
    if n_jobs == 1:
        return 1
    from joblib import cpu_count  # Heeds affinity and container quotas.

    cores = cpu_count()
    wanted = -1 if n_jobs is None else int(n_jobs)
    return min(wanted, cores) if wanted > 0 else max(1, cores + 1 + wanted)


def share(work: Callable[[int], None], threads: int) -> None:
    """Call `work(0)` here and `work(1)`, `work(2)`... on the pool. Any one call must be able to do the whole job."""
    helpers = [_pool.submit(work, thread) for thread in range(1, threads)]
    try:
        work(0)
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def map_in_threads(function: Callable[[Item], Result], items: Sequence[Item], n_jobs: int | None) -> list[Result]:
    """`function` of each item, in order."""
    if len(items) == 1:
        return [function(items[0])]
    results: dict[int, Result] = {}
    tickets = count()
    failed = False

    def work(_: int) -> None:
        nonlocal failed
        try:
            while not failed and (index := next(tickets)) < len(items):
                results[index] = function(items[index])
        except BaseException:
            failed = True
            raise

    share(work, min(thread_count(n_jobs), len(items)))
    return [results[index] for index in range(len(items))]


@contextmanager
def meanwhile(work: Callable[[Callable[..., None]], Result]) -> Iterator[Callable[[], Result]]:
    """Start `work(check)` on the pool, and yield a wait for its result. After the block, `check` raises to stop it."""
    wanted = True

    def check(*_: object) -> None:
        if not wanted:
            raise CancelledError

    future = _pool.submit(work, check)
    try:
        yield lambda: work(check) if future.cancel() else future.result()
    finally:
        wanted = False
        if not future.cancel():
            future.exception()


def pipe(
    items: Iterable[Item], function: Callable[[Item, int | None], Result], sink: Callable[[Result], None],
    n_jobs: int | None,
) -> None:  # fmt: skip
    """`sink(function(item, its threads))` for each item, in order, with reading, working and sinking overlapped.

    One thread at a time draws an item, and one at a time sinks. An error is raised after the items before it are sunk.
    """
    rest = iter(items)
    for first in islice(rest, 1):  # Many sources have no more, and need no pool.
        sink(function(first, n_jobs))
    if not (second := list(islice(rest, 1))):
        return
    queue, tickets = chain(second, rest), count()
    drawing, turn = threading.Lock(), threading.Condition()
    sunk, end = 0, math.inf

    def work(_: int) -> None:
        nonlocal sunk, end
        number = 0
        try:
            while True:
                with drawing:
                    if (number := next(tickets)) >= end or not (drawn := list(islice(queue, 1))):
                        return
                result = function(drawn.pop(), 1)
                with turn:
                    while sunk < number < end:
                        turn.wait()
                    if number >= end:
                        return
                    sink(result)
                    sunk += 1
                    turn.notify_all()
        except BaseException:
            with turn:
                end = min(end, number)
                turn.notify_all()
            raise

    share(work, thread_count(n_jobs))


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that its results do not depend on the number of cores."""
    from threadpoolctl import threadpool_limits

    with _blas_lock, threadpool_limits(1, user_api="blas"):
        yield
