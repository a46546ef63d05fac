"""The kernel cache, and textcnn as a neighbour of other Numba code and of forks."""

import copy
import importlib
import os
import sys
from typing import NamedTuple

import numba
import numpy as np
import pytest

from textcnn._utils import kernel_cache
from textcnn._utils.fingerprint import source_digest
from textcnn._utils.jit import kernel
from textcnn._utils.struct import Struct

posix = pytest.mark.skipif(os.name == "nt", reason="needs fork and POSIX permissions")


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TEXTCNN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    kernel_cache.folders.cache_clear()
    yield kernel_cache.folders()[0]
    kernel_cache.folders.cache_clear()


def halved(number):
    return number / 2


def afresh(function, *arguments):
    """The result as a new process would get it, and whether the code came from the cache."""
    compiled = kernel(function)
    return compiled(*arguments), bool(compiled.stats.cache_hits)


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda code: code[:-9], lambda code: code[:1024] + bytes(512) + code[1536:]]
)
def test_a_damaged_entry_is_compiled_again_and_repaired(cache, damage):
    assert afresh(halved, 3) == (1.5, False)
    (entry,) = cache.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    assert [afresh(halved, 3), afresh(halved, 3)] == [(1.5, False), (1.5, True)]


def test_the_code_of_another_signature_is_never_run(cache):
    afresh(halved, 3), afresh(halved, 0.5)
    first, second = cache.iterdir()
    first.write_bytes(second.read_bytes())
    assert [afresh(halved, 3)[0], afresh(halved, 0.5)[0]] == [1.5, 0.25]


def test_a_cache_that_cannot_be_written_is_a_miss(cache):
    cache.rmdir()
    cache.touch()
    assert afresh(halved, 3) == (1.5, False)


def test_named_tuples_with_their_fields_in_another_order_get_their_own_code(cache):
    for fields, expected in (("ab", 1), ("ba", 2)):
        pair = NamedTuple("Pair", [(name, int) for name in fields])
        assert afresh(lambda pair: pair.a, pair(1, 2))[0] == expected


def test_an_edit_recompiles_the_kernels_that_depend_on_it_and_no_others(cache, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (package := tmp_path / "edited").mkdir()
    (package / "outer.py").write_text(
        "from edited import inner\nfrom edited.numbers import STEP\ndef run(x): return inner.scaled(x) + STEP"
    )

    def run_with(factor, numbers):
        (package / "numbers.py").write_text(numbers)
        (package / "inner.py").write_text(f"from textcnn._utils.jit import part\nscaled = part(lambda x: {factor} * x)")
        for name in [name for name in sys.modules if name.startswith("edited")]:
            del sys.modules[name]
        source_digest.cache_clear()
        importlib.invalidate_caches()
        return afresh(importlib.import_module("edited.outer").run, 10)

    assert run_with(2, "STEP = 1") == (21, False)
    assert run_with(2, "STEP = 1\nOTHER = 5") == (21, True)
    assert run_with(2, "STEP = 2") == (22, False)
    assert run_with(3, "STEP = 2") == (32, False)


def test_a_processor_gets_the_best_code_that_it_can_run(cache):
    for features in ("", "+avx2", "+avx2 +avx512f", "znver4 +avx2"):
        kernel_cache.write("key", set(features.split()), f"for {features}".encode())
    assert kernel_cache.read("key", {"haswell", "+avx2"}) == b"for +avx2"
    assert kernel_cache.read("key", {"icelake", "+avx2", "+avx512f"}) == b"for +avx2 +avx512f"
    assert kernel_cache.read("key", {"nehalem"}) == b"for "


@posix
def test_a_folder_that_others_can_write_is_not_read(cache):
    afresh(halved, 3)
    for mode, used in ((0o755, True), (0o777, False)):
        cache.chmod(mode)
        kernel_cache.folders.cache_clear()
        assert afresh(halved, 3) == (1.5, used)


def test_the_users_own_numba_code_compiles():
    scope = {}
    exec("def doubled(x): return 2 * x", scope)

    @numba.experimental.jitclass([("value", numba.int64)])
    class Box:
        def __init__(self, value):
            self.value = value

    assert numba.njit(scope["doubled"])(Box(2).value) == 4
    assert numba.njit(lambda: np.ones(3).sum())() == 3


class Fields(NamedTuple):
    flag: bool
    matrix: np.ndarray
    factor: float
    key: np.uint64
    column: np.ndarray


def read_fields(fields):
    fields.matrix[1, 2] += 1
    return fields.flag, fields.matrix[1, 2] * fields.factor, fields.key, fields.column[2], len(fields.column)


def test_a_kernel_reads_a_struct_as_python_reads_its_tuple(cache):
    fields = Fields(True, np.arange(6.0).reshape(2, 3), -0.25, np.uint64(2**64 - 3), np.arange(12, dtype=np.int16)[::3])
    original = Struct(fields)
    duplicate, expected = copy.deepcopy(original), read_fields(copy.deepcopy(fields))
    assert afresh(read_fields, duplicate)[0] == expected
    assert fields.matrix[1, 2] == 5
    assert afresh(read_fields, original)[0] == expected
    assert fields.matrix[1, 2] == 6


def extremes(first, second):
    return min(first, second), max(first, second)


@pytest.mark.parametrize("pair", [(3, -4), (0.5, 2), (np.nan, 1.0), (1.0, np.nan), (np.uint64(2**63), np.uint64(1))])
def test_min_and_max_are_pythons(cache, pair):
    np.testing.assert_equal(afresh(extremes, *pair)[0], extremes(*pair))
