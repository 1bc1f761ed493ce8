"""What the Triton kernels share: their decorator, their size limits, and loads of padded tiles."""

import inspect
from collections.abc import Callable
from typing import Any

import triton
import triton.language as tl

MAX_WIDTH = 64
"""The widest row that the kernels cover. A narrower row is padded with zeros in registers."""
MAX_SLOTS = 32
"""The most picks of one category in one decoder step that the kernels cover."""
MAX_ROWS = 2**22
"""The most nodes that the kernels cover, so that offsets fit in 32 bits."""

WIDTH, SLOTS = tl.constexpr(MAX_WIDTH), tl.constexpr(MAX_SLOTS)


def kernel(function: Callable[..., None]) -> Any:
    """Return `function` as a Triton kernel that is not recompiled for other integers or dropout keys.

    A dropout key is a view into a tensor of keys, so its alignment varies.
    """
    parameters = inspect.signature(function).parameters.values()
    names = [each.name for each in parameters if each.annotation is tl.int32 or each.name.endswith("dropout_key")]
    return triton.jit(function, do_not_specialize=names)


@triton.jit
def select_pointer(pointers: tl.tuple, index: tl.tensor) -> tl.tensor:
    """Return `pointers[index]` for an index that is known only at run time."""
    pointer = pointers[0]
    for other in tl.static_range(1, len(pointers)):
        pointer = tl.where(index == other, pointers[other], pointer)
    return pointer


@triton.jit
def load_rows(table: tl.tensor, rows: tl.tensor, row_count: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Return `rows` of a contiguous (row_count, width) table, with zeros outside the table."""
    columns = tl.arange(0, WIDTH)[None, :]
    return tl.load(table + rows[:, None] * width + columns, (rows[:, None] < row_count) & (columns < width), 0.0)


@triton.jit
def load_matrix(matrix: tl.tensor, row_count: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Return a contiguous (row_count, width) matrix, padded to (WIDTH, WIDTH)."""
    return load_rows(matrix, tl.arange(0, WIDTH), row_count, width)


@triton.jit
def load_vector(vector: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Return a vector of `width` values, padded to WIDTH."""
    columns = tl.arange(0, WIDTH)
    return tl.load(vector + columns, columns < width, 0.0)


@triton.jit
def locate_nodes(tables: tl.tuple, nodes: tl.tensor, first_count: tl.tensor, width: tl.tensor) -> tl.tensor:
    """Return (nodes, WIDTH) pointers into two tables. The second table's nodes are numbered from `first_count`."""
    starts = tl.where(nodes < first_count, tables[0] + nodes * width, tables[1] + (nodes - first_count) * width)
    return starts[:, None] + tl.arange(0, WIDTH)[None, :]


@triton.jit
def multiply(left: tl.tensor, right: tl.tensor) -> tl.tensor:
    """Return the matrix product on tensor cores, in three TF32 passes, which give nearly float32's precision."""
    return tl.dot(left, right, input_precision="tf32x3")
