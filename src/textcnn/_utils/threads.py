"""The one thread pool, and the limit on BLAS's own."""

import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count, islice
from numbers import Integral

from textcnn._utils.locks import import_lock
from textcnn.errors import TextCNNError

_pool: ThreadPoolExecutor
_blas_lock: threading.Lock
_allowance: ContextVar[int | None] = ContextVar("allowance", default=None)  # Threads for one item of a map.


def _start_afresh() -> None:
    global _pool, _blas_lock
    _pool = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="textcnn")  # Threads start only on demand.
    _blas_lock = threading.Lock()


_start_afresh()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def thread_count(n_jobs: int | None) -> int:
    """Threads to use: None or -1 is every core that the process may run on, -2 all but one, and so on.

    Inside `map_in_threads` it is at most the item's share of that map's threads.
    """
    if n_jobs is not None and (not isinstance(n_jobs, Integral) or n_jobs == 0):
        raise TextCNNError(f"n_jobs (--threads) must be a number of threads, or -1 for all cores; got {n_jobs!r}.")
    if n_jobs == 1 or (allowance := _allowance.get()) == 1:
        return 1
    with import_lock:
        from joblib import cpu_count  # Heeds affinity and container quotas.

    cores = cpu_count()
    wanted = -1 if n_jobs is None else int(n_jobs)
    return min(wanted if wanted > 0 else max(1, cores + 1 + wanted), allowance or cores)


def share(work: Callable[[int], None], threads: int) -> None:
    """Call `work(0)` here and `work(1)`, `work(2)`... on the pool. Any one call must be able to do the whole job."""
    helpers = [_pool.submit(work, thread) for thread in range(1, threads)]
    try:
        work(0)
    finally:
        for helper in helpers:
            if not helper.cancel():
                helper.result()


def map_in_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item], n_jobs: int | None,
    sink: Callable[[Result], object] | None = None,
) -> list[Result]:  # fmt: skip
    """`function` of each item, in order: as a list, or handed to `sink` so that each thread holds only one item.

    One thread at a time draws an item and one at a time sinks, beside the others' work. An error is raised once the
    items before it are sunk. The calling thread takes the first item, and the items that run together divide the
    threads between them, so `function` may use `n_jobs` itself.
    """
    results: list[Result] = []
    rest = iter(items)
    if not (isinstance(items, Sized) and len(items) > 1):
        for first in islice(rest, 1):  # Many streams have no more, and need no pool.
            (sink or results.append)(function(first))
    if not (drawn := list(islice(rest, 1))):
        return results
    threads = thread_count(n_jobs)
    workers = min(threads, len(items)) if isinstance(items, Sized) else threads
    tickets, drawing, turn = count(1), threading.Lock(), threading.Condition()
    finished: dict[int, Result] = {}
    errors: dict[int, Exception] = {}
    sunk, end = 0, math.inf

    def stop_at(number: int) -> None:
        nonlocal end
        with turn:
            end = min(end, number)
            turn.notify_all()

    def deliver(number: int, result: Result) -> None:
        nonlocal sunk
        if sink is None:
            finished[number] = result
            return
        with turn:
            turn.wait_for(lambda: not sunk < number < end)
            if number < end:
                sink(result)
                sunk += 1
                turn.notify_all()

    def work(worker: int) -> None:
        number, item = 0, [] if worker else drawn
        outer = _allowance.set(len(range(worker, threads, workers)))
        try:
            while True:
                if not item:
                    with drawing:
                        if (number := next(tickets)) >= end or not (item := list(islice(rest, 1))):
                            return
                deliver(number, function(item.pop()))
        except Exception as error:
            errors[number] = error
            stop_at(number)
        except BaseException:
            stop_at(0)
            raise
        finally:
            _allowance.reset(outer)

    try:
        share(work, workers)
    finally:
        stop_at(0)
    if errors:
        raise errors[min(errors)]
    return results + [finished[number] for number in range(len(finished))]


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread, so that its results do not depend on the number of cores."""
    from threadpoolctl import threadpool_limits

    with _blas_lock, threadpool_limits(1, user_api="blas"):
        yield
