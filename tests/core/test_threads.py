import threading
import time

import numpy as np
import pytest

from textcnn._utils.threads import meanwhile, pipe, thread_count

PAUSES = np.random.default_rng(0).random(60) / 1000


def dawdling(item, _threads):
    time.sleep(PAUSES[item])
    return item, threading.get_ident()


@pytest.mark.parametrize("threads", [1, 2])
def test_a_pipe_keeps_the_order_and_its_bounds(threads):
    sunk, ahead = [], []

    def items():
        for item in range(60):
            ahead.append(item - len(sunk))
            yield item

    pipe(items(), dawdling, sunk.append, threads)
    assert [item for item, _ in sunk] == list(range(60))
    assert len({thread for _, thread in sunk}) == thread_count(threads)
    assert max(ahead) == thread_count(threads) - 1


@pytest.mark.parametrize("stage", ["draw", "work", "sink"])
def test_a_pipe_sinks_all_that_precedes_an_error_and_nothing_after(stage):
    sunk = []

    def passed(item, here):
        if (item, here) == (30, stage):
            raise KeyError(item)
        return item

    with pytest.raises(KeyError, match="30"):
        pipe(
            (passed(item, "draw") for item in range(60)),
            lambda item, threads: dawdling(passed(item, "work"), threads)[0],
            lambda item: sunk.append(passed(item, "sink")),
            2,
        )
    assert sunk == list(range(30))


def test_the_first_item_gets_all_the_threads():
    sunk = []
    for items in ([], ["a"], ["b", "c"]):
        pipe(items, lambda *given: given, sunk.append, 2)
    assert sunk == [("a", 2), ("b", 2), ("c", 1)]


def test_work_that_is_no_longer_wanted_is_stopped_before_the_block_ends():
    started, ended = threading.Event(), []

    def forever(check):
        started.set()
        try:
            while True:
                check()
        finally:
            ended.append(True)

    with meanwhile(forever):
        assert started.wait(30)
    assert ended
