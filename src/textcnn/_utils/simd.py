"""A Numba type for LANES numbers at once.

It is a generic LLVM vector, which the compiler splits into whatever registers the machine has (AVX-512, AVX2, NEON).
Numba's own vectoriser cannot hold a tile of a matrix product in registers, and stops at 256 bits.
Arrays are C-contiguous, and `at` counts elements from an array's start, whatever its shape.
"""

import operator
import sys
from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import config, types
from numba.extending import lower_builtin, models, register_model, type_callable

from textcnn._utils.jit import Built, address, cgutils, intrinsic

LANES = 32
WIDE = 64  # Lanes of the 8- and 16-bit integers of a quantised table.
_CHOSEN = config.CPU_FEATURES  # type: ignore[attr-defined]
_FEATURES = binding.get_host_cpu_features().flatten() if _CHOSEN is None else _CHOSEN
# Rows of a tile, in the large product and in the small ones: as many as the registers hold.
ROWS, GROUP = (12, 4) if "+avx512f" in _FEATURES else (3, 2)
HAS_PAIRS = "vnni" in "".join(name for name in _FEATURES.split(",") if name.startswith("+"))  # See `add_scaled`.

_I32 = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, lanes: int = LANES) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, ir.VectorType(manager.lookup(vector.dtype).get_value_type(), vector.lanes))


FLOATS = Vector(types.float32)


def _shuffle(builder: Any, first: Any, second: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_I32, len(lanes)), lanes))


def _broadcast(builder: Any, scalar: Any, lanes: int = LANES) -> Any:
    vector = builder.insert_element(ir.Constant(ir.VectorType(scalar.type, lanes), None), scalar, _I32(0))
    return _shuffle(builder, vector, vector, [0] * lanes)


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if given == wanted:
        return value
    return _broadcast(builder, context.cast(builder, value, given, wanted.dtype), wanted.lanes)


def _llvm(builder: Any, name: str, *values: Any) -> Any:
    kind = values[0].type
    signature = ir.FunctionType(kind, [kind] * len(values))
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}.v{LANES}f32"), values)


def _vector_address(context: Any, builder: Any, kind: Any, array: Any, at: Any, lanes: int = LANES) -> Any:
    vector = context.get_value_type(Vector(kind.dtype, lanes))
    return builder.bitcast(address(context, builder, kind, array, at), vector.as_pointer())


def _greater(builder: Any, first: Any, second: Any) -> Any:
    compare = builder.fcmp_ordered if isinstance(first.type.element, ir.FloatType) else builder.icmp_signed
    return compare(">", first, second)


def _register_operator(function: Callable[..., Any], for_floats: str, for_integers: str) -> None:
    @type_callable(function)
    def typer(_: Any) -> Callable[..., Any]:
        return lambda first, second: first if isinstance(first, Vector) else None

    @lower_builtin(function, Vector, Vector)
    @lower_builtin(function, Vector, types.Number)
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        second = _as_vector(context, builder, values[1], signature.args[1], signature.args[0])
        return getattr(builder, for_floats if signature.args[0] == FLOATS else for_integers)(values[0], second)


_register_operator(operator.add, "fadd", "add")
_register_operator(operator.sub, "fsub", "sub")
_register_operator(operator.mul, "fmul", "mul")
_register_operator(operator.truediv, "fdiv", "sdiv")


@intrinsic
def load(_: Any, array: Any, at: Any) -> Built:
    """LANES numbers from `array`, or WIDE small integers. Bytes are widened to int16, so that their sums fit."""
    result = Vector(types.int16, WIDE) if array.dtype.bitwidth < 32 else Vector(array.dtype)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = builder.load(_vector_address(context, builder, array, values[0], values[1], result.lanes), align=1)
        return builder.sext(vector, context.get_value_type(result)) if array.dtype == types.int8 else vector

    return result(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Built:
    """Write a vector. Floats going into an integer array are rounded and clipped."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        value = values[2]
        if vector.dtype != array.dtype:
            top = float(2 ** (array.dtype.bitwidth - 1) - 1)
            value = _llvm(builder, "minnum", value, ir.Constant(value.type, [top] * LANES))
            value = _llvm(builder, "maxnum", value, ir.Constant(value.type, [-top] * LANES))
            value = builder.fptosi(_llvm(builder, "rint", value), context.get_value_type(Vector(array.dtype)))
        builder.store(value, _vector_address(context, builder, array, values[0], values[1], vector.lanes), align=1)

    return types.void(array, types.intp, vector), emit


@intrinsic
def splat(_: Any, number: Any) -> Built:
    """The number in every lane, as float32."""
    return FLOATS(number), lambda context, builder, _, values: _as_vector(context, builder, values[0], number, FLOATS)


@intrinsic
def splat_beside(_: Any, vector: Any, integer: Any) -> Built:
    """The integer as int32, once for each lane of `vector`."""
    result = Vector(types.int32, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _as_vector(context, builder, values[1], integer, result)

    return result(vector, integer), emit


@intrinsic
def to_floats(_: Any, vector: Any) -> Built:
    result = Vector(types.float32, vector.lanes)

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return values[0] if vector == result else builder.sitofp(values[0], context.get_value_type(result))

    return result(vector), emit


@intrinsic
def lanes_in(_: Any, vector: Any) -> Built:
    return types.intp(vector), lambda context, *_: context.get_constant(types.intp, vector.lanes)


@intrinsic
def per_cache_line(_: Any, array: Any) -> Built:
    return types.intp(array), lambda context, *_: context.get_constant(types.intp, 512 // array.dtype.bitwidth)


@intrinsic
def fma(_: Any, vector: Any, factor: Any, addend: Any) -> Built:
    """`vector * factor + addend`; the factor may be one number."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _llvm(builder, "fmuladd", values[0], _as_vector(context, builder, values[1], factor, FLOATS), values[2])

    return FLOATS(vector, factor, addend), emit


@intrinsic
def sqrt(_: Any, vector: Any) -> Built:
    return FLOATS(vector), lambda _, builder, __, values: _llvm(builder, "sqrt", values[0])


@intrinsic
def where_greater(_: Any, first: Any, second: Any, yes: Any, no: Any) -> Built:
    """For each lane, `yes if first > second else no`."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(_greater(builder, *values[:2]), *values[2:])

    return yes(first, second, yes, no), emit


@intrinsic
def flush(_: Any, vector: Any) -> Built:
    """Zero for numbers on their way to becoming subnormal, which some processors handle a hundred times slower."""

    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        tiny = _greater(builder, ir.Constant(values[0].type, [1e-30] * LANES), _llvm(builder, "fabs", values[0]))
        return builder.select(tiny, ir.Constant(values[0].type, None), values[0])

    return FLOATS(vector), emit


def _reduction(combine: Callable[..., Any]) -> Built:
    def emit(_: Any, builder: Any, __: Any, values: Any) -> Any:
        value = values[0]
        while (half := value.type.count // 2) > 0:
            low, high = (_shuffle(builder, value, value, list(range(start, start + half))) for start in (0, half))
            value = combine(builder, low, high)
        return builder.extract_element(value, _I32(0))

    return types.float32(FLOATS), emit


@intrinsic
def total(_: Any, vector: Any) -> Built:
    """The sum of the lanes, always in the same order."""
    return _reduction(lambda builder, low, high: builder.fadd(low, high))


@intrinsic
def largest(_: Any, vector: Any) -> Built:
    return _reduction(lambda builder, low, high: builder.select(_greater(builder, low, high), low, high))


@intrinsic
def zero_tile(_: Any, rows: Any, array: Any) -> Built:
    """A tuple of `rows` (a constant) vectors of the array's type."""
    tile = types.UniTuple(Vector(array.dtype), rows.literal_value)
    return tile(rows, array), lambda context, *_: ir.Constant(context.get_value_type(tile), None)


def _multiply_add(builder: Any, first: Any, second: Any, addend: Any) -> Any:
    if isinstance(first.type.element, ir.FloatType):
        return _llvm(builder, "fmuladd", first, second, addend)
    pairs, wide = (ir.VectorType(ir.IntType(bits), 2 * LANES) for bits in (16, 32))
    products = builder.mul(*(builder.sext(builder.bitcast(each, pairs), wide) for each in (first, second)))
    even, odd = (_shuffle(builder, products, products, list(range(start, 2 * LANES, 2))) for start in (0, 1))
    return builder.add(addend, builder.add(even, odd))


def _tile_update(read: Callable[..., Any]) -> Any:
    def update(_: Any, tile: Any, array: Any, at: Any, stride: Any, vector: Any) -> Built:
        def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
            rows = cgutils.unpack_tuple(builder, values[0])
            for row in range(tile.count):
                place = builder.add(values[2], builder.mul(values[3], values[3].type(row)))
                factor = read(context, builder, array, values[1], place)
                rows[row] = _multiply_add(builder, factor, values[4], rows[row])
            return context.make_tuple(builder, tile, rows)

        return tile(tile, array, types.intp, types.intp, vector), emit

    return intrinsic(update)


# Both return the tile with a multiple of `vector` added to each row `r`: the number `array[at + r * stride]` times it,
# or the LANES numbers that start there times it. An int32 stands for a pair of int16, and a product for the dot product
# of two pairs: with VNNI that is one instruction, as fast as one for floats and with twice the work.
add_scaled = _tile_update(
    lambda context, builder, *place: _broadcast(builder, builder.load(address(context, builder, *place)))
)
add_products = _tile_update(
    lambda context, builder, *place: builder.load(_vector_address(context, builder, *place), align=1)
)


@intrinsic
def transpose8(_: Any, source: Any, at: Any, stride: Any, target: Any, to: Any) -> Built:
    """Copy an 8 x 8 block whose rows are `stride` apart, transposed, into rows that are LANES apart."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        def row(kind: Any, array: Any, start: Any, step: Any, index: int) -> Any:
            pointer = address(context, builder, kind, array, builder.add(start, builder.mul(step, step.type(index))))
            return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), 8).as_pointer())

        rows = [builder.load(row(source, values[0], values[1], values[2], index), align=1) for index in range(8)]
        for _round in range(3):  # Three perfect shuffles of the rows transpose them.
            rows = [
                _shuffle(
                    builder, rows[index], rows[index + 4], [half + lane // 2 + 8 * (lane % 2) for lane in range(8)]
                )
                for index in range(4)
                for half in (0, 4)
            ]
        for index in range(8):
            builder.store(rows[index], row(target, values[3], values[4], values[4].type(LANES), index), align=1)

    return types.void(source, types.intp, types.intp, target, types.intp), emit


@intrinsic
def copy_eight(_: Any, source: Any, at: Any, target: Any, to: Any) -> Built:
    def emit(context: Any, builder: Any, _: Any, values: Any) -> None:
        eight = builder.load(_vector_address(context, builder, source, values[0], values[1], 8), align=1)
        builder.store(eight, _vector_address(context, builder, target, values[2], values[3], 8), align=1)

    return types.void(source, types.intp, target, types.intp), emit


@intrinsic
def find_byte(_: Any, data: Any, at: Any, byte: Any) -> Built:
    """A bit for each of the WIDE bytes from `data[at]`, the first lowest, which is set if it equals `byte`."""

    def emit(context: Any, builder: Any, _: Any, values: Any) -> Any:
        vector = builder.load(_vector_address(context, builder, data, values[0], values[1], WIDE), align=1)
        if sys.byteorder == "big":
            vector = _shuffle(builder, vector, vector, list(range(WIDE))[::-1])
        return builder.bitcast(
            builder.icmp_unsigned("==", vector, _broadcast(builder, values[2], WIDE)), ir.IntType(WIDE)
        )

    return types.int64(data, types.intp, types.uint8), emit


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Built:
    """The place of the lowest set bit, which must exist."""
    return types.int64(types.int64), lambda _, builder, __, values: builder.cttz(values[0], cgutils.true_bit)
