"""A digest of all the code and constants that a function is built from."""

import hashlib
import inspect
import sys
from collections.abc import Callable, Iterator
from functools import cache
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np


@cache
def source_digest(module_name: str) -> str:
    """Of a module's file as it was at the first call."""
    module: Any = sys.modules[module_name]
    return hashlib.sha256(module.__loader__.get_data(module.__file__)).hexdigest()


def fingerprint(function: Callable[..., Any]) -> str:
    """Covers the files of the function and of all that it calls in its own package or this one, and their constants.

    Constants count by value, so one that depends on the processor or comes from another module is covered too.
    """
    packages = {_package(function.__module__), _package(__name__)}
    seen: set[FunctionType] = set()

    def parts(value: Any, names: list[str]) -> Iterator[str]:
        value = inspect.unwrap(value) if callable(value) else value
        if isinstance(value, FunctionType):
            yield f"{value.__module__}.{value.__qualname__}"
            if _package(value.__module__) in packages and value not in seen:
                seen.add(value)
                yield source_digest(value.__module__)
                names = sorted(set(_names(value.__code__)))
                used = [value.__globals__[name] for name in names if name in value.__globals__]
                used += [cell.cell_contents for cell in value.__closure__ or ()]
                yield from parts([*used, value.__defaults__], names)
        elif isinstance(value, ModuleType):
            yield value.__name__
            if _package(value.__name__) in packages:
                yield from parts([getattr(value, name) for name in names if hasattr(value, name)], [])
        elif isinstance(value, list | tuple):
            yield f"{len(value)} {getattr(value, '_fields', '')}"
            for each in value:
                yield from parts(each, names)
        elif isinstance(value, np.ndarray):
            yield f"{value.dtype} {value.shape} {value.tobytes().hex()}"
        else:
            yield f"{value!r} {getattr(value, '_fields', '')} {getattr(value, '_field_defaults', '')}"

    return hashlib.sha256("\n".join(parts(function, [])).encode()).hexdigest()


def _package(module_name: str | None) -> str:
    return (module_name or "").partition(".")[0]


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that code names, also in the functions that it defines."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
