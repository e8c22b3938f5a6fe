"""The innermost loops of a matrix product, as LLVM code for each shape of tile.

A tile of the result stays in registers while its sums run. Every sum takes its terms in order, so neither the shape of
a tile nor skipping a zero changes a bit of the result.
"""

from collections import namedtuple
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from doubledescent.models.mlp.compiled.finishes import ADAM, GATED, MOMENTUM, RELU, SGD, STORE, Finisher
from doubledescent.models.mlp.compiled.masks import WORD
from doubledescent.models.mlp.compiled.vectors import INT32, Vector, intrinsic

# A strip is `tiles` tiles of one shape, each below the last. With `resume`, the sums start at those in `partial`. With
# `fetch`, what the finish will touch is fetched meanwhile. Only a sparse strip has a mask, for its first WORD terms.
_Strip = namedtuple(
    "_Strip",
    "tiles depth a a_row a_step b b_step c c_row finish beside coefficients fetch resume partial partial_row mask",
    defaults=(None,),
)


class Tile(NamedTuple):
    rows: int
    vectors: int
    ends_in_ones: bool = False  # the last vector of b only stands for the bias's 1, so it is not loaded


def _branches(builder: ir.IRBuilder, selector: ir.Value, cases: Sequence[int]) -> Iterator[int]:
    """A switch. What the caller emits for each case becomes its branch, and other values do nothing."""
    done = builder.append_basic_block()
    switch = builder.switch(selector, done)
    for case in cases:
        builder.position_at_end(builder.append_basic_block())
        switch.add_case(case, builder.block)
        yield case
        builder.branch(done)
    builder.position_at_end(done)


def _set_bits(builder: ir.IRBuilder, word: ir.Value) -> Iterator[ir.Value]:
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


class _StripWriter:
    """Writes the function that computes a strip of one shape of tile."""

    def __init__(self, module: ir.Module, kind: ir.FunctionType, vector: Vector, tile: Tile) -> None:
        self.function = ir.Function(module, kind, module.get_unique_name("strip"))
        self.function.linkage = "internal"
        self.function.attributes.add("noinline")  # so that each shape has all the registers to itself
        self.builder, self.vector, self.tile = ir.IRBuilder(self.function.append_basic_block()), vector, tile
        self.strip = _Strip(*self.function.args)
        self.index = self.strip.tiles.type
        self.sums = {place: self._variable(vector.llvm(None)) for place in np.ndindex(tile.rows, tile.vectors)}
        for word in self._tiles():
            self._start()
            if word is not None:
                for term in _set_bits(self.builder, word):
                    self._add_term(*self._factors(term))
            for a, b in self._terms_from(self.index(0 if word is None else WORD)):
                self._add_term(a, b)
            self._finish()
        self.builder.ret_void()

    def _tiles(self) -> Iterator[ir.Value | None]:
        """A loop that moves the strip's pointers to each tile in turn, and gives that tile's mask."""
        builder, strip, index = self.builder, self.strip, self.index
        steps = {"a": strip.a_row, "c": strip.c_row, "partial": strip.partial_row}
        corners = {name: self._variable(getattr(strip, name)) for name in steps}
        if strip.mask is not None:
            terms = builder.select(builder.icmp_signed("<", strip.depth, index(WORD)), strip.depth, index(WORD))
            within = builder.lshr(index(-1), builder.sub(index(WORD), terms))
            upcoming = self._variable(builder.and_(builder.load(strip.mask), within))
        with cgutils.for_range(builder, strip.tiles) as loop:
            self.strip, word = strip._replace(**{name: builder.load(slot) for name, slot in corners.items()}), None
            for name, step in steps.items():
                builder.store(self._skip(getattr(self.strip, name), index(self.tile.rows), step), corners[name])
            if strip.mask is not None:  # a tile ahead, since the end of a masked loop is mispredicted
                word, following = builder.load(upcoming), builder.gep(strip.mask, [builder.add(loop.index, index(1))])
                builder.store(builder.and_(builder.load(following), within), upcoming)
            yield word

    def _start(self) -> None:
        builder, strip = self.builder, self.strip
        for slot in self.sums.values():
            builder.store(self.vector.llvm(None), slot)
        with builder.if_then(cgutils.is_true(builder, strip.resume)):
            for place, slot in self.sums.items():
                builder.store(self.vector.load(builder, self._entry(strip.partial, strip.partial_row, *place)), slot)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, INT32, INT32, INT32])
        prefetch = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        lines = [place for place in self.sums if place[1] * self.vector.lanes * self.vector.dtype.bitwidth % 512 == 0]
        with builder.if_then(cgutils.is_true(builder, strip.fetch)):
            for matrix in (strip.c, builder.gep(strip.c, [strip.beside])):
                for place in lines:
                    address = builder.bitcast(self._entry(matrix, strip.c_row, *place), cgutils.voidptr_t)
                    builder.call(prefetch, [address, INT32(0), INT32(3), INT32(1)])

    def _factors(self, term: ir.Value) -> tuple[ir.Value, ir.Value]:
        return self._skip(self.strip.a, term, self.strip.a_step), self._skip(self.strip.b, term, self.strip.b_step)

    def _terms_from(self, first: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """A loop over the terms' factors. It ends on a pointer, since LLVM unrolls a counted loop until it spills."""
        builder, strip = self.builder, self.strip
        with builder.if_then(builder.icmp_signed("<", first, strip.depth)):
            slots, (_, end) = list(map(self._variable, self._factors(first))), self._factors(strip.depth)
            body, done = builder.append_basic_block(), builder.append_basic_block()
            builder.branch(body)
            builder.position_at_end(body)
            a, b = map(builder.load, slots)
            yield a, b
            builder.store(builder.gep(a, [strip.a_step]), slots[0])
            builder.store(b := builder.gep(b, [strip.b_step]), slots[1])
            builder.cbranch(builder.icmp_unsigned("!=", b, end), body, done)
            builder.position_at_end(done)

    def _add_term(self, a: ir.Value, b: ir.Value) -> None:
        """Add a[row]·b[column] to each sum. LLVM merges the repeated loads."""
        builder, vector, strip = self.builder, self.vector, self.strip
        for (row, column), slot in self.sums.items():
            left = vector.spread(builder, builder.load(self._entry(a, strip.a_row, row, 0)))
            if self.tile.ends_in_ones and column == self.tile.vectors - 1:
                builder.store(builder.fadd(left, builder.load(slot)), slot)
            else:
                right = vector.load(builder, self._entry(b, strip.b_step, 0, column))
                builder.store(vector.call(builder, "fmuladd", left, right, builder.load(slot)), slot)

    def _finish(self) -> None:
        builder, strip, index = self.builder, self.strip, self.index
        for finish in _branches(builder, strip.finish, (STORE, RELU, GATED, SGD)):
            finisher = Finisher(builder, self.vector, finish, strip.beside, strip.coefficients)
            for place, slot in self.sums.items():
                finisher.write(builder.load(slot), self._entry(strip.c, strip.c_row, *place))
        # The long updates loop over the sums, since writing them out for each would slow the compiler.
        with builder.if_then(builder.icmp_signed(">=", strip.finish, index(MOMENTUM))):
            saved = cgutils.alloca_once(builder, self.vector.llvm, len(self.sums))
            for number, slot in enumerate(self.sums.values()):
                builder.store(builder.load(slot), builder.gep(saved, [index(number)]))
            for finish in _branches(builder, strip.finish, (MOMENTUM, ADAM)):
                finisher = Finisher(builder, self.vector, finish, strip.beside, strip.coefficients)
                with cgutils.loop_nest(builder, list(map(index, self.tile[:2])), index) as (row, column):
                    number = builder.add(builder.mul(row, index(self.tile.vectors)), column)
                    entry = self._skip(self._skip(strip.c, row, strip.c_row), column, index(self.vector.lanes))
                    finisher.write(builder.load(builder.gep(saved, [number])), entry)

    def _variable(self, value: ir.Value) -> ir.Value:
        return cgutils.alloca_once_value(self.builder, value)

    def _entry(self, matrix: ir.Value, row_step: ir.Value, row: int, column: int) -> ir.Value:
        start = self._skip(matrix, self.index(row), row_step) if row else matrix
        return self.builder.gep(start, [self.index(column * self.vector.lanes)])

    def _skip(self, pointer: ir.Value, count: ir.Value, step: ir.Value) -> ir.Value:
        return self.builder.gep(pointer, [self.builder.mul(count, step)])


def strip_runner(tiles: Sequence[Tile]) -> Any:
    """A function of (rows, vectors, ends_in_ones, operands) that computes a strip of one of these tiles.

    `operands` has the fields of _Strip.
    """
    by_code = {(tile.rows * 32 + tile.vectors) * 2 + tile.ends_in_ones: tile for tile in tiles}

    @intrinsic
    def run_strip(typing: Any, rows: Any, vectors: Any, ends_in_ones: Any, operands: Any) -> Any:
        vector = Vector(_Strip(*operands).c.dtype)

        def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
            values, index = cgutils.unpack_tuple(builder, arguments[3]), arguments[0].type
            kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
            code = builder.add(builder.mul(arguments[0], index(32)), arguments[1])
            for case in _branches(builder, builder.add(builder.mul(code, index(2)), arguments[2]), list(by_code)):
                builder.call(_StripWriter(builder.module, kind, vector, by_code[case]).function, values)

        return types.void(types.intp, types.intp, types.intp, operands), emit

    return run_strip
