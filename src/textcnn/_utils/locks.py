"""Locks that a forked child never inherits from another thread.

A child has only the thread that forked it, so a lock that another thread held would stay held, over half-changed data.
A fork therefore waits until it can take all of these locks, and both processes then release them.
"""

import functools
import os
import threading
import time
from typing import Any
from weakref import WeakSet

_registry_lock = threading.RLock()
_locks: WeakSet[Any] = WeakSet()
_held: list[Any] = []


def fork_safe_lock(lock: Any = None) -> Any:
    """A new re-entrant lock that every fork waits for, or the given one made so."""
    lock = lock or threading.RLock()
    with _registry_lock:
        _locks.add(lock)
    return lock


# For any call that may import a module: a child that is forked in the middle of an import waits for it for ever.
import_lock = fork_safe_lock()


class cached_property[Value](functools.cached_property[Value]):
    """functools' property under a fork-safe lock, so that threads compute it once."""

    def __set_name__(self, owner: type, name: str) -> None:
        super().__set_name__(owner, name)
        self._lock = fork_safe_lock()

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        with self._lock:
            return super().__get__(instance, owner)


def _acquire_all() -> None:
    while True:
        _registry_lock.acquire()
        for lock in list(_locks):
            if not lock.acquire(timeout=0.1):
                break
            _held.append(lock)
        else:
            return
        _release_all()  # The thread that holds that lock may be waiting for one of these.
        time.sleep(0.01)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _registry_lock.release()


if hasattr(os, "register_at_fork"):
    # Forks run these hooks last to first, and the holder of a lock may need logging and the pool, whose hooks lock too.
    import concurrent.futures.thread  # noqa: F401

    os.register_at_fork(before=_acquire_all, after_in_parent=_release_all, after_in_child=_release_all)
