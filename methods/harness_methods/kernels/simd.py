"""SIMD primitives for the Numba kernels: blocks of floats that are held in vector registers. It needs no torch.

Numba's own vectoriser handles long loops well, but a row here is only a few registers long. A block is an LLVM
vector, which LLVM splits into the registers of whatever processor it runs on. No index is checked.
"""

import math
import operator
from collections.abc import Callable
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from harness_datasets.support.cache import get_cache_root
from harness_datasets.support.hashes import compute_digest

_FEATURES = (
    binding.get_host_cpu_features().flatten() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
)
CACHE_LINE_FLOATS = 16
"""The floats in a cache line."""
LANES = 4 * CACHE_LINE_FLOATS
"""The floats in a block: a whole row at the default width, so that a loop over a node's edges runs once."""
PRODUCT_LANES = LANES if "+avx512f" in _FEATURES else CACHE_LINE_FLOATS
"""The floats in a block of a matrix product, whose PRODUCT_ROWS + 1 blocks fill 24 of 32 registers, or 12 of 16."""
PRODUCT_ROWS = 5

TABLE, STRIDED, FLOATS, INDICES = "float32[:, ::1]", "float32[:, :]", "float32[::1]", "int32[::1]"

_FLOAT, _INTEGER = ir.FloatType(), ir.IntType(32)
_SOURCE_DIGEST = compute_digest(Path(__file__).read_bytes())[:8]

inline = numba.njit(error_model="numpy", forceinline=True)


def kernel(*arguments: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return a decorator that compiles a function of the `arguments` types at import, with the first writable cache."""

    def compile_function(function: Callable[..., Any]) -> Callable[..., Any]:
        # Numba's cache key covers the function's own file, but not this one.
        function.__qualname__ += f"_{_SOURCE_DIGEST}"
        signature, default_directory = f"({', '.join(arguments)},)", numba.config.CACHE_DIR
        try:
            for numba.config.CACHE_DIR in (default_directory, str(get_cache_root() / "kernels")):
                with suppress(RuntimeError, OSError):
                    return numba.njit(signature, cache=True, error_model="numpy", nogil=True)(function)
        finally:
            numba.config.CACHE_DIR = default_directory
        return numba.njit(signature, error_model="numpy", nogil=True)(function)

    return compile_function


class Block(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"Block{lanes}")


@register_model(Block)
class _BlockModel(models.PrimitiveModel):
    def __init__(self, manager: Any, block: Block) -> None:
        super().__init__(manager, block, ir.VectorType(_FLOAT, block.lanes))


def _compute_address(context: Any, builder: Any, argument_types: Any, values: Any) -> Any:
    """Return the address of table[row, column], which are the first three `values`."""
    table = context.make_array(argument_types[0])(context, builder, values[0])
    indices = [context.cast(builder, values[index], argument_types[index], types.intp) for index in (1, 2)]
    return cgutils.get_item_pointer(context, builder, argument_types[0], table, indices)


def _broadcast(builder: Any, value: Any, lanes: int) -> Any:
    single = builder.insert_element(ir.VectorType(value.type, lanes)(None), value, _INTEGER(0))
    return builder.shuffle_vector(single, single, ir.VectorType(_INTEGER, lanes)(None))


def _as_block(context: Any, builder: Any, value_type: Any, value: Any, lanes: int) -> Any:
    if isinstance(value_type, Block):
        return value
    return _broadcast(builder, context.cast(builder, value, value_type, types.float32), lanes)


def _make_loader(lanes: int) -> Any:
    @intrinsic
    def load(_: Any, table: Any, row: Any, column: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            address = _compute_address(context, builder, signature.args, values)
            return builder.load(builder.bitcast(address, ir.VectorType(_FLOAT, lanes).as_pointer()), align=4)

        return Block(lanes)(table, row, column), generate

    return load


load, load_line = _make_loader(LANES), _make_loader(CACHE_LINE_FLOATS)
"""load(table, row, column) returns the block that starts at table[row, column]."""


@intrinsic
def store(_: Any, table: Any, row: Any, column: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = _compute_address(context, builder, signature.args, values)
        builder.store(values[3], builder.bitcast(address, values[3].type.as_pointer()), align=4)

    return types.void(table, row, column, block), generate


@intrinsic
def prefetch(_: Any, table: Any, row: Any, column: Any) -> Any:
    """Prefetch the cache line of table[row, column]."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        address = builder.bitcast(_compute_address(context, builder, signature.args, values), cgutils.voidptr_t)
        value_type = ir.FunctionType(ir.VoidType(), [address.type, _INTEGER, _INTEGER, _INTEGER])
        function = cgutils.get_or_insert_function(builder.module, value_type, "llvm.prefetch.p0")
        builder.call(function, [address, _INTEGER(0), _INTEGER(3), _INTEGER(1)])  # read, high locality, data

    return types.void(table, row, column), generate


@intrinsic
def sum_block(_: Any, block: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value_type = ir.FunctionType(_FLOAT, [_FLOAT, values[0].type])
        function = cgutils.get_or_insert_function(
            builder.module, value_type, f"llvm.vector.reduce.fadd.v{block.lanes}f32"
        )
        return builder.call(function, [_FLOAT(-0.0), values[0]], fastmath=("reassoc",))

    return types.float32(block), generate


def _build_elementwise(build: Callable[..., Any], *argument_types: Any) -> Any:
    """Return the signature and code generator of the operation `build` on blocks. Scalars are broadcast."""
    block = next((value_type for value_type in argument_types if isinstance(value_type, Block)), Block(LANES))

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(signature.args, values, strict=True)
        return build(
            builder, *(_as_block(context, builder, value_type, value, block.lanes) for value_type, value in pairs)
        )

    return block(*argument_types), generate


def _overload_operators(operations: tuple[Callable[..., Any], ...], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        # "contract" lets a product and a sum become one instruction. NaN and infinity keep their meaning.
        return _build_elementwise(
            lambda builder, *operands: getattr(builder, instruction)(*operands, flags=("contract",)), left, right
        )

    def on_blocks(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Block) or isinstance(right, Block) else None

    for operation in operations:
        overload(operation, jit_options={"forceinline": True})(on_blocks)


_overload_operators((operator.add, operator.iadd), "fadd")
_overload_operators((operator.sub, operator.isub), "fsub")
_overload_operators((operator.mul, operator.imul), "fmul")
_overload_operators((operator.truediv,), "fdiv")


@intrinsic
def fill_block(_: Any, number: Any) -> Any:
    return _build_elementwise(lambda builder, block: block, number)


@intrinsic
def select_if_greater(_: Any, left: Any, right: Any, above: Any, otherwise: Any) -> Any:
    def build(builder: Any, left: Any, right: Any, above: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", left, right), above, otherwise)

    return _build_elementwise(build, left, right, above, otherwise)


@inline
def clamp_min(block: Any, floor: Any) -> Any:
    """Return the elementwise maximum of `block` and `floor`. A NaN in `block` propagates."""
    return select_if_greater(floor, block, floor, block)


@intrinsic
def exp(_: Any, block: Any) -> Any:
    """Return eˣ = 2ⁿ · eʳ for an integer n. The relative error is 3e-6 for |x| ≤ 87, and x is clamped to that."""

    def build(builder: Any, x: Any) -> Any:
        def multiply_add(left: Any, right: Any, term: Any) -> Any:
            return builder.fadd(builder.fmul(left, right, flags=("contract",)), term, flags=("contract",))

        for comparison, limit in (("<", x.type(-87.0)), (">", x.type(87.0))):
            x = builder.select(builder.fcmp_ordered(comparison, x, limit), limit, x)
        # Adding 1.5 · 2²³ rounds to an integer, and leaves it in the lowest bits. 127 is the exponent's bias.
        shift, integer_type = x.type(1.5 * 2**23 + 127), ir.VectorType(_INTEGER, block.lanes)
        rounded = multiply_add(x, x.type(1 / math.log(2)), shift)
        remainder = multiply_add(builder.fsub(rounded, shift), x.type(-math.log(2)), x)
        terms = [x.type(1 / math.factorial(power)) for power in range(5, -1, -1)]
        series = reduce(lambda higher, term: multiply_add(higher, remainder, term), terms)
        return builder.fmul(
            series, builder.bitcast(builder.shl(builder.bitcast(rounded, integer_type), integer_type(23)), x.type)
        )

    return _build_elementwise(build, block)


@intrinsic
def draw_uniform(_: Any, key: Any, position: Any) -> Any:
    """Return a block of numbers in [0, 1), each a hash of `key` and its position, so that a mask can be recomputed."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integer_type, block = ir.VectorType(_INTEGER, LANES), ir.VectorType(_FLOAT, LANES)
        key, position = (
            _broadcast(builder, context.cast(builder, value, value_type, types.uint32), LANES)
            for value_type, value in zip(signature.args, values, strict=True)
        )
        bits = builder.xor(builder.add(position, integer_type(list(range(LANES)))), key)
        for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):  # Wellons's lowbias32, whose top bits are used
            bits = builder.mul(builder.xor(bits, builder.lshr(bits, integer_type(shift))), integer_type(factor))
        return builder.fmul(builder.sitofp(builder.lshr(bits, integer_type(8)), block), block(2.0**-24))

    return Block(LANES)(key, position), generate


@inline
def prefetch_row(table: np.ndarray, row: int) -> None:
    """Prefetch 64 floats of `row`, which is all of a row at the default width. `row` may be out of bounds."""
    for column in range(0, 4 * CACHE_LINE_FLOATS, CACHE_LINE_FLOATS):
        prefetch(table, row, column)


def make_multiplier(load: Any, lanes: int) -> Callable[..., None]:
    """Return a function that sets out = start + left @ right, `lanes` columns at a time. `start` is a row or `out`."""

    @inline
    def multiply(left: np.ndarray, right: np.ndarray, start: np.ndarray, out: np.ndarray) -> None:
        last, row_stride = len(left) - 1, int(len(start) > 1)
        for a in range(0, len(left), PRODUCT_ROWS):
            # Past the end, the last row is recomputed.
            b, c, d, e = min(a + 1, last), min(a + 2, last), min(a + 3, last), min(a + 4, last)
            for column in range(0, right.shape[1], lanes):
                sum_a, sum_b = load(start, row_stride * a, column), load(start, row_stride * b, column)
                sum_c, sum_d = load(start, row_stride * c, column), load(start, row_stride * d, column)
                sum_e = load(start, row_stride * e, column)
                for k in range(left.shape[1]):
                    block = load(right, k, column)
                    sum_a += left[a, k] * block
                    sum_b += left[b, k] * block
                    sum_c += left[c, k] * block
                    sum_d += left[d, k] * block
                    sum_e += left[e, k] * block
                store(out, a, column, sum_a)
                store(out, b, column, sum_b)
                store(out, c, column, sum_c)
                store(out, d, column, sum_d)
                store(out, e, column, sum_e)

    return multiply


multiply = make_multiplier(_make_loader(PRODUCT_LANES), PRODUCT_LANES)


@kernel("int64", "int64")
def aligned_empty(rows: int, width: int) -> np.ndarray:
    """Return an uninitialised float32 table, aligned to a cache line and padded to a multiple of `LANES` columns."""
    width += -width % LANES
    buffer = np.empty(rows * width + CACHE_LINE_FLOATS, dtype=np.float32)
    offset = -np.int64(buffer.ctypes.data) // 4 % CACHE_LINE_FLOATS
    return buffer[offset : offset + rows * width].reshape(rows, width)


@kernel("int64", "int64")
def aligned_zeros(rows: int, width: int) -> np.ndarray:
    table = aligned_empty(rows, width)
    table.fill(0)
    return table


@kernel(STRIDED)
def copy_padded(values: np.ndarray) -> np.ndarray:
    """Return an aligned copy of `values`, zero-padded to a multiple of `LANES` columns."""
    table = aligned_empty(values.shape[0], values.shape[1])
    for row in range(len(values)):
        store(table, row, table.shape[1] - LANES, fill_block(0))
        for column in range(values.shape[1]):
            table[row, column] = values[row, column]
    return table
