"""Write matrix algebra down as operations for the compiled steps, with the memory and the cycles that they take.

A matrix has two named axes, and can be stored along either or both. A product runs its vectors along one axis of its
result, and whatever transposes and masks that needs are added on the way.
"""

from dataclasses import dataclass, field
from math import ceil
from typing import NamedTuple

from doubledescent.models.mlp.compiled import steps
from doubledescent.models.mlp.compiled.masks import WORD
from doubledescent.models.mlp.compiled.products import SPARSE_WIDTHS, TALLEST
from doubledescent.models.mlp.compiled.steps import EACH_SAMPLE, Operation
from doubledescent.models.mlp.compiled.vectors import REGISTER_BYTES

SAMPLES = -1  # the axis of a batch; the others are numbered by layer
_ACTIVE = 0.52  # the usual share of a ReLU layer's outputs that are not zero
_CACHE_BYTES = 2**18


class Place(NamedTuple):
    """Where a matrix starts, and how far apart its rows are."""

    offset: int
    step: int


@dataclass(eq=False)
class Matrix:
    """`lengths`, `places` and `masks` are by axis: for the last two, the axis along which entries are adjacent."""

    lengths: dict[int, int]
    ones: int | None = None  # the axis on which the last entries are all 1
    pattern: "Matrix | None" = None  # the ReLU outputs whose zeros this matrix shares
    places: dict[int, Place] = field(default_factory=dict)
    masks: dict[int, Place] = field(default_factory=dict)

    def other(self, axis: int) -> int:
        first, second = self.lengths
        return second if axis == first else first


class Program:
    def __init__(self, itemsize: int) -> None:
        self.operations: list[Operation] = []
        self.floats = self.words = 0
        self.cycles = 0.0
        self.lanes, self._itemsize = REGISTER_BYTES // itemsize, itemsize

    def reserve(self, floats: int) -> int:
        """Room that starts on a cache line."""
        start = self.floats + -self.floats % (64 // self._itemsize)
        self.floats = start + floats
        return start

    def padded(self, count: int) -> int:
        return count + -count % self.lanes

    def spaced(self, count: int) -> int:
        """A row length for `count` items. Rows a multiple of 256 bytes apart would compete for a few cache sets."""
        padded = self.padded(count)
        return padded if padded * self._itemsize % 256 else padded + 64 // self._itemsize

    def allot(self, matrix: Matrix, along: int, step: int | None = None) -> Place:
        step = step or self.spaced(matrix.lengths[along])
        matrix.places[along] = Place(self.reserve(step * self.padded(matrix.lengths[matrix.other(along)])), step)
        return matrix.places[along]

    def stored(self, matrix: Matrix, along: int) -> Place:
        """The matrix along this axis, transposed if it is not yet."""
        if along not in matrix.places:
            source, target = matrix.places[matrix.other(along)], self.allot(matrix, along)
            self._copy(steps.TRANSPOSE, matrix, matrix.other(along), source, target)
            rows, columns = map(self.padded, matrix.lengths.values())
            self.cycles += (2.3 + self._spill(rows * columns)) * rows * columns / self.lanes
        return matrix.places[along]

    def multiply(self, result: Matrix, factors: tuple[Matrix, Matrix], along: int, **ending: int) -> None:
        """Sum over the axis that the factors share, into the result's place along that axis."""
        left, right = factors if along in factors[1].lengths else factors[::-1]
        down, summed = result.other(along), right.other(along)
        rows, columns, depth = (
            min(first.lengths[axis], second.lengths[axis])
            for first, second, axis in ((result, left, down), (result, right, along), (left, right, summed))
        )
        b, c = self.stored(right, along), result.places[along]
        a = left.places.get(summed) or left.places[down]
        a_row, a_step = (a.step, 1) if summed in left.places else (1, a.step)
        shape = _length(down, rows), _length(along, columns), _length(summed, depth)
        operation = Operation(steps.DENSE, *shape, a.offset, a_row, a_step, *b, *c, **ending)
        vectors, ones = ceil(columns / self.lanes), right.ones == along and columns % self.lanes == 1
        dense, sparse = _dense_cycles(rows, vectors, depth), _sparse_cycles(rows, vectors - ones / 2, depth)
        if a_step != 1:  # every term takes its factor from another cache line
            sparse *= 1.02 + self._spill(rows * depth) / 10
        if left.pattern is not None and vectors >= SPARSE_WIDTHS[0] and sparse < dense:
            mask = self._mask(left.pattern, summed)
            operation = operation._replace(code=steps.SPARSE, mask=mask.offset, mask_step=mask.step, ends_in_ones=ones)
        self.cycles += sparse if operation.code == steps.SPARSE else dense
        self.operations.append(operation)

    def entrywise(self, code: int, matrix: Matrix, along: int, **fields: int) -> None:
        """An operation that writes all of the matrix, as it is stored along this axis."""
        place = matrix.places[along]
        self.operations.append(Operation(code, *_shape(matrix, along), c=place.offset, c_row=place.step, **fields))

    def fill_ones(self, matrix: Matrix, along: int) -> None:
        """Write the last unit of every sample as 1, which makes the next layer's bias an ordinary weight."""
        (offset, step), last = matrix.places[along], matrix.lengths[matrix.other(SAMPLES)] - 1
        start, stride = (offset + last * step, 1) if along == SAMPLES else (offset + last, step)
        self.operations.append(Operation(steps.FILL_ONES, EACH_SAMPLE, c=start, c_row=stride))

    def _mask(self, matrix: Matrix, along: int) -> Place:
        if along not in matrix.masks:
            across = matrix.other(along)
            rows, words = matrix.lengths[across], ceil(matrix.lengths[along] / WORD)
            if along in matrix.places:
                code, axis, source, cycles = steps.MARK, along, matrix.places[along], 8 * rows
            else:
                code, axis, source, cycles = steps.TRANSPOSE_MASK, across, self._mask(matrix, across), 4 * rows + 100
            matrix.masks[along] = Place(self.words, rows + -rows % WORD)
            self.words += words * matrix.masks[along].step
            self._copy(code, matrix, axis, source, matrix.masks[along])
            self.cycles += words * cycles
        return matrix.masks[along]

    def _spill(self, floats: int) -> float:
        """The extra cycles to read a vector of so large a matrix."""
        return 2.5 if floats * self._itemsize > _CACHE_BYTES else 0.0

    def _copy(self, code: int, matrix: Matrix, along: int, source: Place, target: Place) -> None:
        places = {"a": source.offset, "a_row": source.step, "c": target.offset, "c_row": target.step}
        self.operations.append(Operation(code, *_shape(matrix, along), **places))


def _length(axis: int, length: int) -> int:
    return EACH_SAMPLE if axis == SAMPLES else length


def _shape(matrix: Matrix, along: int) -> tuple[int, int]:
    down = matrix.other(along)
    return _length(down, matrix.lengths[down]), _length(along, matrix.lengths[along])


# Both estimates are for a core that starts two loads and two multiplications a cycle, each done after four.
def _dense_cycles(rows: int, vectors: int, depth: int) -> float:
    tiles = ceil(vectors / 3) * ceil(rows / TALLEST[min(vectors, 3) - 1])
    return 1.04 * max(rows * vectors / 2, 4 * tiles) * depth + rows * vectors


def _sparse_cycles(rows: int, vectors: float, depth: int) -> float:
    strips = ceil(vectors / SPARSE_WIDTHS[-1])
    term = max(vectors / 2 + strips, 4)
    return rows * (_ACTIVE * depth * term + ceil(depth / WORD) * (12 * strips + vectors))
