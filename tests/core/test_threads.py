import os
import signal
import threading
import time

import numpy as np
import pytest

from textcnn._utils.locks import cached_property, fork_safe_lock
from textcnn._utils.threads import map_in_threads, thread_count

PAUSES = np.random.default_rng(0).random(60) / 1000
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")


def slowly(item):
    time.sleep(PAUSES[item])
    return item, threading.get_ident()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("kind", [list, iter])
@pytest.mark.parametrize("count", [0, 1, 2, 60])
def test_results_keep_their_order_and_the_caller_takes_the_first_item(threads, kind, count):
    results = map_in_threads(slowly, kind(range(count)), threads)
    assert [item for item, _ in results] == list(range(count))
    assert all(thread == threading.get_ident() for _, thread in results[:1])


@pytest.mark.parametrize("threads", [1, 2])
def test_with_a_sink_each_thread_holds_one_item(threads):
    sunk, ahead = [], []

    def items():
        for item in range(60):
            ahead.append(item - len(sunk))
            yield item

    assert map_in_threads(slowly, items(), threads, sunk.append) == []
    assert [item for item, _ in sunk] == list(range(60))
    assert len({thread for _, thread in sunk}) == thread_count(threads)
    assert max(ahead) == thread_count(threads) - 1


@pytest.mark.parametrize("stage", ["draw", "work", "sink"])
def test_the_first_error_is_raised_after_all_that_precedes_it_is_sunk(stage):
    sunk = []

    def passed(item, here):
        if item >= 30 and here == stage:
            raise KeyError(item)
        return item

    with pytest.raises(KeyError, match="30"):
        map_in_threads(
            lambda item: passed(slowly(item)[0], "work"),
            (passed(item, "draw") for item in range(60)),
            2,
            lambda item: sunk.append(passed(item, "sink")),
        )
    assert sunk == list(range(30))


def test_items_that_run_together_divide_the_threads(monkeypatch):
    monkeypatch.setattr("joblib.cpu_count", lambda: 8)

    def threads(items):
        return map_in_threads(lambda _: thread_count(None), items, None)

    assert (threads("a"), threads("ab"), threads(iter("abc"))) == ([8], [4, 4], [8, 1, 1])
    assert thread_count(None) == 8


def succeeds_in_a_child(check):
    if not (child := os.fork()):
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(20)
            os._exit(not check())
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


@forks
def test_a_fork_waits_for_nested_locks_in_any_order_and_for_a_property():
    locks, inside, steps = [fork_safe_lock() for _ in range(8)], threading.Event(), []

    class Lazy:
        @cached_property
        def value(self):
            with locks[3]:
                inside.set()
                time.sleep(0.05)
                for lock in [*locks, fork_safe_lock()]:
                    with lock:
                        steps.append(True)
            return len(steps)

    lazy = Lazy()
    thread = threading.Thread(target=lambda: lazy.value)
    thread.start()
    inside.wait()
    assert succeeds_in_a_child(lambda: lazy.value == 9 and Lazy().value == 18)
    thread.join()
