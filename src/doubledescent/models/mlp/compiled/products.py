"""Matrix products for matrices that already sit in the cache.

BLAS spends longer packing a layer of a small network than multiplying it. Here nothing is packed.

Both products finish c[i, j] with the sum Σₖ a[i·a_row + k·a_step]·b[k·b_step + j]. shape is (rows, columns, depth),
left (a, a_row, a_step), right (b, b_step), result (c, c_row) and ending (finish, beside, coefficients). If `earlier`
is (1, pointer), the sums go on from those at the pointer, laid out like c. Columns are rounded up to whole vectors.
"""

from typing import Any

from doubledescent.models.mlp.compiled.finishes import SGD, STORE
from doubledescent.models.mlp.compiled.masks import WORD
from doubledescent.models.mlp.compiled.tiles import Tile, strip_runner
from doubledescent.models.mlp.compiled.vectors import REGISTER_BYTES, at, lanes, merged_kernel

# The most rows in a dense tile that is 1, 2 or 3 vectors wide. Twelve sums and their operands fill sixteen registers.
TALLEST = (8, 6, 4)
# A sparse tile is one row. It loads a vector for each product, so a word's worth of rows of b must fit the first cache.
SPARSE_WIDTHS = range(4, 14 if REGISTER_BYTES < 64 else 9)
_NARROWEST, _WIDEST = SPARSE_WIDTHS[0], SPARSE_WIDTHS[-1]
_WIDEST_WITH_ONES = min(9, _WIDEST)  # past this, one load in a term hardly counts
_UNMASKED_TERMS = 8  # so few terms past the last whole word cost less than another pass

# A large product goes in blocks of about this many rows and terms, whose right operand stays in the cache.
_ROW_BLOCK, _DEPTH_BLOCK = 96, 160
_CACHED_ENTRIES = 2**15
PARTIAL_BYTES = 2 * _ROW_BLOCK * _WIDEST * REGISTER_BYTES

_dense_strip = strip_runner(
    [Tile(rows, vectors) for vectors, most in enumerate(TALLEST, start=1) for rows in range(1, most + 1)]
)
_sparse_strip = strip_runner(
    [Tile(1, vectors) for vectors in SPARSE_WIDTHS]
    + [Tile(1, vectors, ends_in_ones=True) for vectors in range(_NARROWEST, _WIDEST_WITH_ONES + 1)]
)


@merged_kernel
def _block_size(left: int, usual: int) -> int:
    return left if left < 2 * usual else usual


@merged_kernel
def _dense_block(shape: Any, left: Any, right: Any, result: Any, ending: Any, earlier: Any) -> None:
    """Cover one block of a product with tiles. `ending` also says whether to fetch."""
    rows, columns, depth = shape
    (a, a_row, a_step), (b, b_step), (c, c_row), (resume, sums) = left, right, result, earlier
    vectors, done = (columns + lanes(c) - 1) // lanes(c), 0
    while done < vectors:
        # Tiles of few sums wait on each other's latency, so 4 vectors go as 2 + 2, and 9 rows as 3 + 3 + 3.
        width = 2 if vectors - done == 4 else min(3, vectors - done)
        top, column, tiles = 0, done * lanes(c), (rows + TALLEST[width - 1] - 1) // TALLEST[width - 1]
        while tiles:
            height = (rows - top + tiles - 1) // tiles
            count, corner = rows - top - (height - 1) * tiles, top * c_row + column
            factors = (count, depth, at(a, top * a_row), a_row, a_step, at(b, column), b_step)
            target, start = (at(c, corner), c_row), (resume, at(sums, corner), c_row)
            _dense_strip(height, width, 0, factors + target + ending + start)
            top, tiles = top + count * height, tiles - count
        done += width


@merged_kernel
def dense_product(shape: Any, left: Any, right: Any, result: Any, ending: Any, earlier: Any) -> None:
    rows, columns, depth = shape
    (a, a_row, a_step), (b, b_step), (c, c_row) = left, right, result
    (finish, beside, coefficients), (resume, sums) = ending, earlier
    top, fetch = 0, int(rows * columns > _CACHED_ENTRIES)
    while top < rows:
        height, k, corner = _block_size(rows - top, _ROW_BLOCK), 0, top * c_row
        while k < depth:
            # Weights leave no room in c for partial sums.
            terms = depth - k if finish >= SGD else _block_size(depth - k, _DEPTH_BLOCK)
            _dense_block(
                (height, columns, terms),
                (at(a, top * a_row + k * a_step), a_row, a_step),
                (at(b, k * b_step), b_step),
                (at(c, corner), c_row),
                (finish if k + terms == depth else STORE, beside, coefficients, fetch),
                (resume + k, at(c if k else sums, corner)),
            )
            k += terms
        top += height


@merged_kernel
def sparse_product(shape: Any, left: Any, right: Any, result: Any, ending: Any, earlier: Any, skipping: Any) -> None:
    """The same sums, without the terms in which a is zero. The result must be at least SPARSE_WIDTHS[0] vectors wide.

    skipping is (mask, mask_step, partial, ends_in_ones): the mask of a with its bits along k, PARTIAL_BYTES of room,
    and whether the last column of b is all ones and has a vector to itself.
    """
    rows, columns, depth = shape
    (a, a_row, a_step), (b, b_step), (c, c_row) = left, right, result
    (finish, beside, coefficients), (resume, sums) = ending, earlier
    mask, mask_step, partial, ends_in_ones = skipping
    vectors, top, fetch = (columns + lanes(c) - 1) // lanes(c), 0, int(rows * columns > _CACHED_ENTRIES)
    ones = ends_in_ones * (vectors <= _WIDEST_WITH_ONES)
    while top < rows:
        height, done = _block_size(rows - top, _ROW_BLOCK), 0
        for strips in range((vectors + _WIDEST - 1) // _WIDEST, 0, -1):
            width, column = (vectors - done + strips - 1) // strips, done * lanes(c)
            k, corner, room = 0, top * c_row + column, width * lanes(c)
            while k < depth:
                last = depth - k <= WORD + _UNMASKED_TERMS
                terms, bits = depth - k if last else WORD, (at(mask, k // WORD * mask_step + top),)
                first = (height, terms, at(a, top * a_row + k * a_step), a_row, a_step)
                second = (at(b, k * b_step + column), b_step)
                target = (at(c, corner) if last else partial, c_row if last else room)
                end = (finish if last else STORE, beside, coefficients, fetch * last)
                start = (resume + k, partial if k else at(sums, corner), room if k else c_row)
                _sparse_strip(1, width, ones, first + second + target + end + start + bits)
                k += terms
            done += width
        top += height
