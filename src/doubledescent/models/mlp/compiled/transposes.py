"""Transpose a matrix, a square of one vector a side at a time."""

from typing import Any

from llvmlite import ir
from numba import types

from doubledescent.models.mlp.compiled.vectors import INT32, Vector, at, intrinsic, kernel, lanes


@intrinsic
def _transpose_square(typing: Any, source: Any, source_row: Any, target: Any, target_row: Any) -> Any:
    """Shuffles are cheap within 16 bytes and dear across, so the loads put each such piece in its final place."""
    vector = Vector(source.dtype)
    side = 128 // source.dtype.bitwidth
    piece = ir.VectorType(vector.llvm.element, side)
    low = [lane - lane % side + lane % side // 2 + lane % 2 * vector.lanes for lane in range(vector.lanes)]
    halves = low, [lane + side // 2 for lane in low]

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        def entry(start: ir.Value, step: ir.Value, row: int, column: int) -> ir.Value:
            return builder.gep(start, [builder.add(builder.mul(step, step.type(row)), step.type(column))])

        def joined(rows: range, column: int) -> ir.Value:
            if len(rows) == 1:
                address = entry(arguments[0], arguments[1], rows[0], column)
                return builder.load(builder.bitcast(address, piece.as_pointer()), align=4)
            middle, picks = len(rows) // 2, list(range(len(rows) * side))
            parts = joined(rows[:middle], column), joined(rows[middle:], column)
            return builder.shuffle_vector(*parts, ir.VectorType(INT32, len(picks))(picks))

        for column in range(0, vector.lanes, side):
            rows = [joined(range(first, vector.lanes, side), column) for first in range(side)]
            for _ in range(side.bit_length() - 1):
                pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
                rows = [vector.shuffle(builder, *pair, picks) for pair in pairs for picks in halves]
            for number, row in enumerate(rows):
                vector.store(builder, entry(arguments[2], arguments[3], column + number, 0), row)

    return types.void(source, types.intp, target, types.intp), emit


@kernel
def transpose(rows: int, columns: int, source: Any, source_row: int, target: Any, target_row: int) -> None:
    """target[j, i] = source[i, j], with both sides rounded up to whole vectors."""
    for j in range(0, columns, lanes(source)):
        for i in range(0, rows, lanes(source)):
            _transpose_square(at(source, i * source_row + j), source_row, at(target, j * target_row + i), target_row)
