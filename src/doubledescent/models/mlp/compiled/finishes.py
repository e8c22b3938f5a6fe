"""What becomes of a product's sums on their way out of the registers: an activation, a gate or a weight update."""

import math
from typing import Any

from llvmlite import ir

from doubledescent.models.mlp.compiled.vectors import Vector, kernel
from doubledescent.training import ADAM_EPSILON

# s is the sum and c its entry of the result. Gates and the optimiser's averages stand `beside` entries after c.
STORE = 0  # c = s
RELU = 1  # c = max(s, 0)
GATED = 2  # c = s where the gate is positive, and 0 elsewhere
SGD, MOMENTUM, ADAM = 3, 4, 5  # torch's step on the weight c, whose gradient before weight decay is s

_SCALE, _KEEP, _DECAY, _BETA1, _REST1, _BETA2, _REST2, _EPSILON = range(COEFFICIENTS := 8)


@kernel
def set_coefficients(coefficients: Any, finish: int, rate: float, settings: Any) -> None:
    """Write down the numbers of one layer's update."""
    coefficients[_SCALE], coefficients[_KEEP] = -rate, 1 - rate * settings.weight_decay
    coefficients[_DECAY], coefficients[_BETA1] = settings.weight_decay, settings.beta1
    if finish == ADAM:
        root = math.sqrt(1 - settings.beta2_power)
        coefficients[_SCALE], coefficients[_EPSILON] = -rate * root / (1 - settings.beta1_power), ADAM_EPSILON * root
        coefficients[_REST1], coefficients[_REST2] = 1 - settings.beta1, 1 - settings.beta2
        coefficients[_BETA2] = settings.beta2


class Finisher:
    """Writes the LLVM code of one kind of finish."""

    def __init__(self, builder: ir.IRBuilder, vector: Vector, finish: int, beside: ir.Value, numbers: ir.Value) -> None:
        self.builder, self.vector, self.finish, self.beside = builder, vector, finish, beside
        self.numbers = [
            vector.spread(builder, builder.load(builder.gep(numbers, [beside.type(place)])))
            for place in range(COEFFICIENTS if finish >= SGD else 0)
        ]

    def write(self, value: ir.Value, entry: ir.Value) -> None:
        builder, vector, zero = self.builder, self.vector, self.vector.llvm(None)
        if self.finish == RELU:
            value = builder.select(builder.fcmp_ordered(">", zero, value), zero, value)
        elif self.finish == GATED:  # compared as integers, which leaves the multipliers free
            gate = builder.bitcast(vector.load(builder, builder.gep(entry, [self.beside])), vector.whole)
            value = builder.select(builder.icmp_signed(">", gate, vector.whole(None)), value, zero)
        elif self.finish >= SGD:
            value = self._updated(vector.load(builder, entry), value, builder.gep(entry, [self.beside]))
        vector.store(builder, entry, value)

    def _updated(self, weight: ir.Value, gradient: ir.Value, average: ir.Value) -> ir.Value:
        builder, numbers = self.builder, self.numbers
        if self.finish == SGD:
            return self._add_product(builder.fmul(weight, numbers[_KEEP]), gradient, _SCALE)
        gradient = self._add_product(gradient, weight, _DECAY)
        if self.finish == MOMENTUM:
            return self._add_product(weight, self._accumulate(average, _BETA1, gradient), _SCALE)
        mean = self._accumulate(average, _BETA1, builder.fmul(gradient, numbers[_REST1]))
        square = builder.fmul(builder.fmul(gradient, gradient), numbers[_REST2])
        square = self._accumulate(builder.gep(average, [self.beside]), _BETA2, square)
        spread = builder.fadd(self.vector.call(builder, "sqrt", square), numbers[_EPSILON])
        return builder.fadd(weight, builder.fdiv(builder.fmul(mean, numbers[_SCALE]), spread))

    def _accumulate(self, average: ir.Value, beta: int, term: ir.Value) -> ir.Value:
        value = self._add_product(term, self.vector.load(self.builder, average), beta)
        self.vector.store(self.builder, average, value)
        return value

    def _add_product(self, start: ir.Value, value: ir.Value, coefficient: int) -> ir.Value:
        return self.vector.call(self.builder, "fmuladd", value, self.numbers[coefficient], start)
