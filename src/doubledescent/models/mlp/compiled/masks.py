"""One bit for each entry of a matrix that is not zero.

Bit k of mask[w·mask_step + i] stands for the entry in row i and column w·WORD + k. Bits past the matrix mean nothing.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from doubledescent.models.mlp.compiled.vectors import INT32, Vector, at, intrinsic, kernel

WORD = 64
_WORDS = ir.VectorType(ir.IntType(WORD), WORD)


@intrinsic
def _nonzero_bits(typing: Any, source: Any) -> Any:
    """The mask of the WORD floats at this pointer. NaN counts as non-zero, so that a divergence is never skipped."""
    vector = Vector(source.dtype)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        word = ir.IntType(WORD)(0)
        for first in map(word.type, range(0, WORD, vector.lanes)):
            values = vector.load(builder, builder.gep(arguments[0], [first]))
            bits = builder.bitcast(builder.fcmp_unordered("!=", values, vector.llvm(None)), ir.IntType(vector.lanes))
            word = builder.or_(word, builder.shl(builder.zext(bits, word.type), first))
        return word

    return types.uint64(source), emit


@kernel
def mark_nonzero(rows: int, columns: int, source: Any, source_row: int, mask: Any, mask_step: int) -> None:
    """Reads up to WORD floats past the end of each row."""
    for word in range((columns + WORD - 1) // WORD):
        for i in range(rows):
            mask[word * mask_step + i] = _nonzero_bits(at(source, i * source_row + word * WORD))


@intrinsic
def _transpose_square(typing: Any, source: Any, target: Any) -> Any:
    """Transpose WORD words of bits, by swapping the square's off-diagonal halves, quarters and so on."""
    rows = np.arange(WORD)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        def pick(first: ir.Value, second: ir.Value, places: np.ndarray) -> ir.Value:
            return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(places))(places.tolist()))

        words = builder.load(builder.bitcast(arguments[0], _WORDS.as_pointer()), align=8)
        for half in (32, 16, 8, 4, 2, 1):
            order = np.argsort(rows & half, kind="stable")
            upper, lower = (pick(words, words, places) for places in np.split(order, 2))
            shift = upper.type([half] * (WORD // 2))
            low_bits = upper.type([sum(1 << bit for bit in range(WORD) if not bit & half)] * (WORD // 2))
            change = builder.and_(builder.xor(builder.lshr(upper, shift), lower), low_bits)
            words = pick(builder.xor(upper, builder.shl(change, shift)), builder.xor(lower, change), np.argsort(order))
        builder.store(words, builder.bitcast(arguments[1], _WORDS.as_pointer()), align=8)

    return types.void(source, target), emit


@kernel
def transpose_mask(rows: int, columns: int, source: Any, source_step: int, target: Any, target_step: int) -> None:
    """The mask of the transposed matrix. Both steps are multiples of WORD."""
    for i in range(0, rows, WORD):
        for j in range(0, columns, WORD):
            _transpose_square(at(source, j // WORD * source_step + i), at(target, i // WORD * target_step + j))
