"""Handing a kernel many arrays as one pointer.

Numba would pass a named tuple as each of its arrays' seven or more numbers, at every call. For the training step that
is hundreds of arguments, which took a third of the time to compile.
"""

from typing import Any
from zlib import crc32

import numpy as np
from llvmlite import ir
from numba import typeof, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import NativeValue, infer_getattr, lower_getattr_generic, models, register_model, unbox

_WORD = ir.IntType(64)


class Struct:
    """A kernel reads its fields as those of the named tuple, which holds arrays and 64-bit numbers."""

    def __init__(self, fields: Any) -> None:
        words: list[int] = []
        layout = []
        for name, value in fields._asdict().items():
            value = int(value) if isinstance(value, bool) else value
            layout.append((name, (typeof(value), len(words))))
            if isinstance(value, np.ndarray):  # As Numba lays one out, with no owner.
                words += 0, 0, value.size, value.itemsize, value.ctypes.data, *value.shape, *value.strides
            else:
                words.append(np.array(value).view(np.int64).item())
        self._fields, self._words = fields, np.array(words, np.int64)
        self._numba_type_, self.address = _StructType(tuple(layout)), self._words.ctypes.data

    def __reduce__(self) -> tuple[Any, ...]:
        return Struct, (self._fields,)  # A copy must point at its own arrays.


class _StructType(types.Type):
    def __init__(self, layout: tuple[tuple[str, tuple[types.Type, int]], ...]) -> None:
        self.layout = dict(layout)  # Each field's type, and its first word.
        super().__init__(f"Struct({', '.join(f'{name}: {kind}' for name, (kind, _) in layout)})")

    @property
    def mangling_args(self) -> tuple[str, tuple[int]]:
        return "Struct", (crc32(self.name.encode()),)


@register_model(_StructType)
class _StructModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _StructType) -> None:
        super().__init__(manager, kind, _WORD.as_pointer())


@unbox(_StructType)
def _unbox(_: _StructType, struct: Any, call: Any) -> NativeValue:
    number = call.pyapi.object_getattr_string(struct, "address")
    pointer = call.builder.bitcast(call.pyapi.long_as_voidptr(number), _WORD.as_pointer())
    call.pyapi.decref(number)
    return NativeValue(pointer)


@infer_getattr
class _FieldTypes(AttributeTemplate):
    key = _StructType

    def generic_resolve(self, kind: _StructType, name: str) -> types.Type:  # type: ignore[override]
        return kind.layout[name][0]


@lower_getattr_generic(_StructType)
def _field(context: Any, builder: Any, kind: _StructType, words: Any, name: str) -> Any:
    field, first = kind.layout[name]
    value = builder.load(
        builder.bitcast(builder.gep(words, [_WORD(first)]), context.get_value_type(field).as_pointer())
    )
    value.set_metadata("invariant.load", builder.module.add_metadata([]))  # So that it can leave a loop.
    return value
