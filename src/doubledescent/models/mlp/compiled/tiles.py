"""The innermost loops of a matrix product, as LLVM code for each shape of tile.

A tile of the result stays in registers while its sums run, and the activation or the weight update is applied on its
way out. Every sum takes its terms in order, so the shape of a tile never changes a bit of the result.
"""

from collections import namedtuple
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from doubledescent.models.mlp.compiled.masks import WORD
from doubledescent.models.mlp.compiled.vectors import INT32, Vector, intrinsic

# What becomes of the sum s at an entry c of the result.
STORE = 0  # c = s
RELU = 1  # c = max(s, 0)
GATED = 2  # c = s where the gate's entry is positive, and 0 elsewhere
BLEND = 3  # c = keep·c + scale·s

# How a tile's sums start: at zero; at zero, while its entries of c are fetched from afar; or at the partial sums.
FRESH, FETCH, RESUME = range(3)

# A strip is `tiles` tiles of one shape, each below the last. Only a sparse one has a mask.
_Strip = namedtuple(
    "_Strip",
    "tiles depth a a_row a_step b b_step c c_row finish gate keep scale start partial partial_row mask",
    defaults=(None,),
)


class Tile(NamedTuple):
    rows: int
    vectors: int
    ends_in_ones: bool = False  # the last vector of b only stands for the bias's 1, so it is not loaded


def _emit_cases(builder: ir.IRBuilder, selector: ir.Value, cases: Iterable[int]) -> Iterator[int]:
    """A switch. What the caller emits for each case becomes its branch, and other values do nothing."""
    done = builder.append_basic_block()
    switch = builder.switch(selector, done)
    for case in cases:
        builder.position_at_end(builder.append_basic_block())
        switch.add_case(case, builder.block)
        yield case
        builder.branch(done)
    builder.position_at_end(done)


def _emit_set_bits(builder: ir.IRBuilder, word: ir.Value) -> Iterator[ir.Value]:
    """A loop over the places of the word's set bits, lowest first."""
    left = cgutils.alloca_once_value(builder, word)
    body, done = builder.append_basic_block(), builder.append_basic_block()
    builder.cbranch(cgutils.is_true(builder, word), body, done)
    builder.position_at_end(body)
    bits = builder.load(left)
    yield builder.cttz(bits, cgutils.true_bit)
    bits = builder.and_(bits, builder.sub(bits, bits.type(1)))
    builder.store(bits, left)
    builder.cbranch(cgutils.is_true(builder, bits), body, done)
    builder.position_at_end(done)


class _TileEmitter:
    """Writes the code of the first tile of a strip."""

    def __init__(self, builder: ir.IRBuilder, vector: Vector, strip: _Strip, tile: Tile) -> None:
        self.builder, self.vector, self.strip, self.tile = builder, vector, strip, tile
        places = np.ndindex(tile.rows, tile.vectors)
        self.sums = {place: cgutils.alloca_once_value(builder, vector.llvm(None)) for place in places}

    def start(self) -> None:
        builder, strip = self.builder, self.strip
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        for start in _emit_cases(builder, strip.start, (FETCH, RESUME)):
            for place, slot in self.sums.items():
                if start == RESUME:
                    builder.store(self.vector.load(builder, self._entry(strip.partial, strip.partial_row, place)), slot)
                else:
                    address = builder.bitcast(self._entry(strip.c, strip.c_row, place), cgutils.voidptr_t)
                    builder.call(prefetch, [address, INT32(0), INT32(3), INT32(1)])

    def add_terms(self, first: ir.Value) -> None:
        with cgutils.for_range(self.builder, self.strip.depth, start=first) as loop:
            self._add_term(loop.index)

    def add_marked_terms(self, word: ir.Value) -> None:
        for term in _emit_set_bits(self.builder, word):
            self._add_term(term)

    def finish(self) -> None:
        builder, vector, strip, zero = self.builder, self.vector, self.strip, self.vector.llvm(None)
        for finish in _emit_cases(builder, strip.finish, (STORE, RELU, GATED, BLEND)):
            for place, slot in self.sums.items():
                value, target = builder.load(slot), self._entry(strip.c, strip.c_row, place)
                if finish == RELU:
                    value = builder.select(builder.fcmp_ordered(">", zero, value), zero, value)
                elif finish == GATED:
                    # Compared as integers, which leaves the multipliers free.
                    gate = vector.load(builder, self._entry(strip.gate, strip.c_row, place))
                    positive = builder.icmp_signed(">", builder.bitcast(gate, vector.whole), vector.whole(None))
                    value = builder.select(positive, value, zero)
                elif finish == BLEND:
                    kept = builder.fmul(vector.spread(builder, strip.keep), vector.load(builder, target))
                    value = vector.call(builder, "fmuladd", vector.spread(builder, strip.scale), value, kept)
                vector.store(builder, target, value)

    def _add_term(self, term: ir.Value) -> None:
        """Add a[row, term]·b[term, column] to each sum. LLVM merges the repeated loads."""
        builder, vector, strip = self.builder, self.vector, self.strip
        a, b = self._skip(strip.a, term, strip.a_step), self._skip(strip.b, term, strip.b_step)
        for (row, column), slot in self.sums.items():
            left = vector.spread(builder, builder.load(self._skip(a, term.type(row), strip.a_row)))
            if self.tile.ends_in_ones and column == self.tile.vectors - 1:
                builder.store(builder.fadd(left, builder.load(slot)), slot)
            else:
                right = vector.load(builder, builder.gep(b, [term.type(column * vector.lanes)]))
                builder.store(vector.call(builder, "fmuladd", left, right, builder.load(slot)), slot)

    def _entry(self, matrix: ir.Value, row_step: ir.Value, place: tuple[int, ...]) -> ir.Value:
        row, column = map(row_step.type, (place[0], place[1] * self.vector.lanes))
        return self.builder.gep(self._skip(matrix, row, row_step), [column])

    def _skip(self, pointer: ir.Value, count: ir.Value, step: ir.Value) -> ir.Value:
        return self.builder.gep(pointer, [self.builder.mul(count, step)])


def _strip_function(module: ir.Module, kind: ir.FunctionType, vector: Vector, tile: Tile) -> ir.Function:
    name = f"strip_{len(kind.args)}_{'_'.join(map(str, tile))}_{vector.dtype}"
    function = ir.Function(module, kind, module.get_unique_name(name))
    function.linkage = "internal"
    function.attributes.add("noinline")  # so that each shape has all the registers to itself
    set.add(function.attributes, '"no-jump-tables"="true"')
    builder, strip = ir.IRBuilder(function.append_basic_block()), _Strip(*function.args)
    index = strip.depth.type
    row_steps = {"a": strip.a_row, "c": strip.c_row, "gate": strip.c_row, "partial": strip.partial_row}
    slots = {name: cgutils.alloca_once_value(builder, getattr(strip, name)) for name in row_steps}
    if strip.mask is not None:
        marked = builder.select(builder.icmp_signed("<", strip.depth, index(WORD)), strip.depth, index(WORD))
        valid = builder.lshr(index(-1), builder.sub(index(WORD), marked))
        upcoming = cgutils.alloca_once_value(builder, builder.and_(builder.load(strip.mask), valid))
    with cgutils.for_range(builder, strip.tiles) as loop:
        corners = {name: builder.load(slot) for name, slot in slots.items()}
        for name, step in row_steps.items():
            builder.store(builder.gep(corners[name], [builder.mul(step, index(tile.rows))]), slots[name])
        emitter = _TileEmitter(builder, vector, strip._replace(**corners), tile)
        emitter.start()
        if strip.mask is not None:
            word = builder.load(upcoming)
            builder.store(builder.and_(builder.load(builder.gep(strip.mask, [builder.add(loop.index, index(1))])), valid), upcoming)
            emitter.add_marked_terms(word)
        emitter.add_terms(index(0 if strip.mask is None else WORD))
        emitter.finish()
    builder.ret_void()
    return function


def strip_runner(tiles: Sequence[Tile]) -> Any:
    """A function of (rows, vectors, ends_in_ones, operands) that computes a strip of one of these tiles.

    `operands` has the fields of _Strip.
    """
    by_code = {(tile.rows * 32 + tile.vectors) * 2 + tile.ends_in_ones: tile for tile in tiles}

    @intrinsic
    def run_strip(typing: Any, rows: Any, vectors: Any, ends_in_ones: Any, operands: Any) -> Any:
        vector = Vector(_Strip(*operands).c.dtype)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
            values = cgutils.unpack_tuple(builder, arguments[3])
            for place in map(_Strip._fields.index, ("keep", "scale")):
                values[place] = context.cast(builder, values[place], types.float64, vector.dtype)
            kind, index = ir.FunctionType(ir.VoidType(), [value.type for value in values]), arguments[0].type
            code = builder.add(builder.mul(arguments[0], index(32)), arguments[1])
            for case in _emit_cases(builder, builder.add(builder.mul(code, index(2)), arguments[2]), by_code):
                builder.call(_strip_function(builder.module, kind, vector, by_code[case]), values)

        return types.void(types.intp, types.intp, types.intp, operands), emit

    return run_strip
