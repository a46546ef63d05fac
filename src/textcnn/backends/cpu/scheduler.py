"""Threads that work through a sequence of phases together without leaving their kernel.

A training step lasts a fraction of a millisecond and has eight phases, so a hand-off through Python (43 microseconds)
would cost as much as the work. Instead each thread claims a phase's tasks through shared counters, and waits until
all are done. It never waits for a thread as such, so one that starts late or loses its core holds nothing up.
"""

import os
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from textcnn._utils.jit import Built, address, cgutils, intrinsic, part

_LINE = 16  # Counters lie 128 bytes apart, so that no two share a cache line.
_YIELD = "SwitchToThread" if os.name == "nt" else "sched_yield"


def new_counters(tasks: int) -> np.ndarray:
    """Counter 0 is the number of tasks finished; counter `1 + task` is the last step in which it was claimed."""
    return np.zeros((1 + tasks) * _LINE, np.int64)


@intrinsic
def _read(_: Any, counters: Any, at: Any) -> Built:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load_atomic(address(context, builder, counters, *values), "acquire", 8)

    return types.int64(counters, types.intp), emit


@intrinsic
def _modify(_: Any, counters: Any, at: Any, operation: Any, value: Any) -> Built:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        pointer = address(context, builder, counters, *values[:2])
        return builder.atomic_rmw(operation.literal_value, pointer, values[3], "acq_rel")

    return types.int64(counters, types.intp, operation, types.int64), emit


@intrinsic
def _yield_core(_: Any) -> Built:
    def emit(_: Any, builder: Any, *__: Any) -> None:
        builder.call(cgutils.get_or_insert_function(builder.module, ir.FunctionType(ir.IntType(32), []), _YIELD), [])

    return types.void(), emit


@part
def next_task(
    counters: np.ndarray, earlier: int, count: int, step: int, thread: int, threads: int, owner: int, turn: int
) -> tuple[int, int, int]:
    """Claim one of a phase's `count` tasks, which follow `earlier` ones; -1 if none is left to take.

    A thread works up through its own share, the same in every step so that its cache stays warm, and then down from
    the end of each other's. `owner` and `turn` say how far it has got: 0 at first, then as this returns them.
    """
    while owner < threads:
        share = (thread + owner) % threads
        first, last = (count * share + threads - 1) // threads, (count * (share + 1) + threads - 1) // threads
        task = last - 1 - turn if owner else first + turn
        at = (1 + earlier + task) * _LINE
        if first <= task < last and _read(counters, at) < step and _modify(counters, at, "max", step) < step:
            return task, owner, turn + 1
        owner, turn = owner + 1, 0
    return -1, owner, turn


@part
def finish(counters: np.ndarray, mine: int, goal: int) -> None:
    """Report this thread's finished tasks, and wait until the threads have finished `goal` in all."""
    if mine:
        _modify(counters, 0, "add", mine)
    spins = 0
    while _read(counters, 0) < goal:
        spins += 1
        if spins > 20_000:
            _yield_core()
