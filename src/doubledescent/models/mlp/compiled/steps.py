"""Run training steps: gather a batch, then carry out a program of operations on it."""

from typing import Any, NamedTuple

import numpy as np

from doubledescent.models.mlp.compiled import pointwise
from doubledescent.models.mlp.compiled.finishes import SGD, STORE, set_coefficients
from doubledescent.models.mlp.compiled.masks import mark_nonzero, transpose_mask
from doubledescent.models.mlp.compiled.products import dense_product, sparse_product
from doubledescent.models.mlp.compiled.transposes import transpose
from doubledescent.models.mlp.compiled.vectors import (
    FLUSH_SUBNORMALS,
    at,
    kernel,
    lanes,
    load,
    merged_kernel,
    store,
    swap_float_mode,
    zeros,
)

DENSE, SPARSE, TRANSPOSE, MARK, TRANSPOSE_MASK, FILL_ONES, TANH, TANH_SLOPE = range(8)
SQUARED, SOFTMAX, LOGISTIC = range(8, 11)
ANSWER = 11
EACH_SAMPLE = 0  # as a length, it stands for the number of samples at hand


class Operation(NamedTuple):
    """One kernel call. a, b and c are offsets into the memory, and mask one into the masks.

    The fields are named as in a product. Other kernels read a and write c, and a loss has its targets at b.
    """

    code: int
    rows: int
    columns: int = 1
    depth: int = 1
    a: int = 0
    a_row: int = 0
    a_step: int = 0
    b: int = 0
    b_step: int = 0
    c: int = 0
    c_row: int = 0
    finish: int = STORE
    beside: int = 0
    mask: int = 0
    mask_step: int = 0
    ends_in_ones: int = 0
    layer: int = 0


OPERATION = np.dtype([(name, np.intp) for name in Operation._fields])
# A batch goes through in chunks, and until the last its gradients wait `carried` entries after the weights.
# The first `reusable` operations need no repeating once `gathered` is set.
_COUNTS = ("chunk", "table_width", "batch", "partial", "coefficients", "carried", "reusable", "gathered")
SETTINGS = np.dtype(
    [(name, np.intp) for name in _COUNTS]
    + [(name, np.float64) for name in ("weight_decay", "beta1", "beta2", "beta1_power", "beta2_power")]
)


@kernel
def _gather(batch: Any, table: Any, width: int, order: Any, samples: int) -> None:
    """Copy the samples' rows of the table, and add rows of zeros up to a whole vector of samples."""
    for sample in range(samples):
        row = at(table, order[sample] * width)
        for j in range(0, width, lanes(batch)):
            store(batch, sample * width + j, load(row, j))
    for j in range(samples * width, (samples + -samples % lanes(batch)) * width, lanes(batch)):
        store(batch, j, zeros(batch))


@kernel
def _answer(outputs: Any, op: Any, table: Any, width: int, order: Any, samples: int) -> None:
    """Write the samples' outputs into their rows of the table, from column `op.a` on."""
    for sample in range(samples):
        for k in range(op.rows):
            table[order[sample] * width + op.a + k] = outputs[k * op.c_row + sample]


@merged_kernel
def _multiply(memory: Any, masks: Any, settings: Any, op: Any, shape: Any, rate: float, chunk: Any) -> None:
    (first, last), finish, c, coefficients = chunk, op.finish, at(memory, op.c), at(memory, settings.coefficients)
    earlier = (int(finish >= SGD and not first), at(c, settings.carried))
    if finish >= SGD:
        set_coefficients(coefficients, finish, rate, settings)
        if not last:
            finish, c = STORE, earlier[1]
    left, right = (at(memory, op.a), op.a_row, op.a_step), (at(memory, op.b), op.b_step)
    result, ending = (c, op.c_row), (finish, op.beside, coefficients)
    if op.code == DENSE:
        dense_product(shape, left, right, result, ending, earlier)
    else:
        skipping = (at(masks, op.mask), op.mask_step, at(memory, settings.partial), op.ends_in_ones)
        sparse_product(shape, left, right, result, ending, earlier, skipping)


@merged_kernel
def _apply(memory: Any, masks: Any, settings: Any, op: Any, samples: int, rate: float, start: int, size: int) -> float:
    """Carry out one operation on the samples from `start` on, of a batch of `size`. Returns their loss, or 0."""
    rows, columns, code = op.rows or samples, op.columns or samples, op.code
    a, c = at(memory, op.a), at(memory, op.c)
    if code <= SPARSE:
        chunk = start == 0, start + samples == size
        _multiply(memory, masks, settings, op, (rows, columns, op.depth or samples), rate, chunk)
    elif code == TRANSPOSE:
        transpose(rows, columns, a, op.a_row, c, op.c_row)
    elif code == MARK:
        mark_nonzero(rows, columns, a, op.a_row, at(masks, op.c), op.c_row)
    elif code == TRANSPOSE_MASK:
        transpose_mask(rows, columns, at(masks, op.a), op.a_row, at(masks, op.c), op.c_row)
    elif code == FILL_ONES:
        for i in range(rows):
            c[i * op.c_row] = 1
    elif code == TANH:
        pointwise.apply_tanh(c, rows * op.c_row)
    elif code == TANH_SLOPE:
        pointwise.apply_tanh_slope(c, a, rows * op.c_row)
    else:
        shape, present, targets = (rows, columns, op.c_row), at(memory, op.b), at(memory, op.b + op.c_row)
        if code == SQUARED:
            return pointwise.squared_loss(shape, a, targets, present, c, 1 / size)
        if code == SOFTMAX:
            return pointwise.softmax_loss(shape, a, targets, present, c, 1 / size)
        return pointwise.logistic_loss(shape, a, targets, present, c, 1 / size)
    return 0.0


def entry_point(sources: int) -> Any:
    """The one function that Python calls. It closes over `sources`, a checksum, to bring that into its cache key."""

    def run_steps(workspace: Any, orders: Any, edges: Any, factors: Any, steps: Any, losses: Any) -> int:
        """Take steps[0] to steps[1], counted from the first of `orders`, and add their losses to their epochs'."""
        mode = swap_float_mode(-1, FLUSH_SUBNORMALS)
        memory, masks, table = at(workspace[0], 0), at(workspace[1], 0), at(workspace[2], 0)
        settings, program, rates = workspace[3][0], workspace[4], workspace[5]
        for step in range(steps[0], steps[1]):
            epoch, batch = step // (len(edges) - 1), step % (len(edges) - 1)
            order, size = at(orders, epoch * orders.shape[1] + edges[batch]), edges[batch + 1] - edges[batch]
            settings.beta1_power *= settings.beta1
            settings.beta2_power *= settings.beta2
            for start in range(0, size, settings.chunk):
                samples, rows = min(settings.chunk, size - start), at(order, start)
                if not settings.gathered:
                    _gather(at(memory, settings.batch), table, settings.table_width, rows, samples)
                for number in range(settings.reusable * settings.gathered, len(program)):
                    op = program[number]
                    if op.code == ANSWER:
                        _answer(at(memory, op.c), op, table, settings.table_width, rows, samples)
                    else:
                        rate = rates[op.layer] * factors[epoch]
                        losses[epoch] += _apply(memory, masks, settings, op, samples, rate, start, size)
                settings.gathered = settings.reusable > 0
        swap_float_mode(0, mode)
        return sources

    return run_steps
