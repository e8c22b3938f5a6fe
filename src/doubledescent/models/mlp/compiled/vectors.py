"""One SIMD register as a numba type, and raw pointers to load it from.

Left to itself the compiler vectorises short loops poorly, so the kernels say what goes in a register. LLVM lowers
these types on any processor; only their width depends on the host.
"""

import operator
import platform
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils, codegen
from numba.extending import lower_builtin, models, register_model, type_callable

# numba's own annotations cover neither its settings nor calls from compiled code.
config: Any = numba.config
intrinsic: Any = extending.intrinsic
njit: Any = numba.njit

# For functions that only compiled code calls. They need no Python wrappers, which are slow to compile.
kernel = njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)
# numba optimises all that a function calls once more for each caller, so callers of the products are merged first.
merged_kernel = njit(inline="always")

_FEATURES = (codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES).split(",")
REGISTER_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx" in _FEATURES else 16
_IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
INT32 = ir.IntType(32)


class Vector(types.Type):
    """A register full of floats. Arithmetic, `min` and `max` work lane by lane, and spread a scalar over all lanes."""

    def __init__(self, dtype: types.Float) -> None:
        self.dtype = dtype
        self.lanes = REGISTER_BYTES * 8 // dtype.bitwidth
        super().__init__(f"Vector({dtype})")

    @property
    def llvm(self) -> ir.VectorType:
        return ir.VectorType(ir.FloatType() if self.dtype.bitwidth == 32 else ir.DoubleType(), self.lanes)

    @property
    def whole(self) -> ir.VectorType:
        """The same bits as integers."""
        return ir.VectorType(ir.IntType(self.dtype.bitwidth), self.lanes)

    def load(self, builder: ir.IRBuilder, pointer: ir.Value) -> ir.Value:
        return builder.load(builder.bitcast(pointer, self.llvm.as_pointer()), align=4)

    def store(self, builder: ir.IRBuilder, pointer: ir.Value, value: ir.Value) -> None:
        builder.store(value, builder.bitcast(pointer, self.llvm.as_pointer()), align=4)

    def spread(self, builder: ir.IRBuilder, scalar: ir.Value) -> ir.Value:
        first = builder.insert_element(self.llvm(ir.Undefined), scalar, INT32(0))
        return self.shuffle(builder, first, first, [0] * self.lanes)

    def shuffle(self, builder: ir.IRBuilder, first: ir.Value, second: ir.Value, picks: list[int]) -> ir.Value:
        return builder.shuffle_vector(first, second, ir.VectorType(INT32, self.lanes)(picks))

    def call(self, builder: ir.IRBuilder, name: str, *operands: ir.Value) -> ir.Value:
        """Apply one of LLVM's lane-wise intrinsics."""
        signature = ir.FunctionType(self.llvm, [self.llvm] * len(operands))
        full_name = f"llvm.{name}.v{self.lanes}f{self.dtype.bitwidth}"
        return builder.call(cgutils.get_or_insert_function(builder.module, signature, full_name), operands)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def _define_lanewise(function: Callable, emit: Callable) -> None:
    @type_callable(function)
    def result_type(context: Any) -> Callable:
        return lambda left, right: next((side for side in (left, right) if isinstance(side, Vector)), None)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        vector = signature.return_type
        operands = [
            value if kind == vector else vector.spread(builder, context.cast(builder, value, kind, vector.dtype))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return emit(builder, *operands)

    for sides in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(function, *sides)(lower)


_define_lanewise(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=["contract"]))
_define_lanewise(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=["contract"]))
_define_lanewise(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=["contract"]))
_define_lanewise(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))
# A NaN on the left comes through, so that a divergence is never clamped away.
_define_lanewise(max, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
_define_lanewise(min, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))


@intrinsic
def nearest_whole(typing: Any, vector: Any) -> Any:
    return vector(vector), lambda context, builder, signature, arguments: vector.call(builder, "rint", *arguments)


@intrinsic
def power_of_two(typing: Any, exponents: Any) -> Any:
    """2ⁿ for whole n in the normal range, by writing n into the exponent's bits."""
    bits = exponents.dtype.bitwidth
    bias, mantissa = (127, 23) if bits == 32 else (1023, 52)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        whole = exponents.whole
        # Adding 2^mantissa leaves the biased exponent in the lowest bits.
        low = builder.fadd(arguments[0], exponents.llvm([2.0**mantissa + bias] * exponents.lanes))
        shifted = builder.shl(builder.bitcast(low, whole), whole([mantissa] * exponents.lanes))
        return builder.bitcast(shifted, exponents.llvm)

    return exponents(exponents), emit


@intrinsic
def lanes(typing: Any, source: Any) -> Any:
    """How many floats of this pointer's or vector's type fill a register."""
    return types.intp(source), lambda context, *_: context.get_constant(types.intp, Vector(source.dtype).lanes)


@intrinsic
def at(typing: Any, source: Any, offset: Any) -> Any:
    """A pointer `offset` items into a contiguous array, or past another pointer. Nothing is checked or counted."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        start = arguments[0]
        if isinstance(source, types.Array):
            start = context.make_array(source)(context, builder, start).data
        return builder.gep(start, [arguments[1]])

    return types.CPointer(source.dtype)(source, types.intp), emit


@intrinsic
def load(typing: Any, pointer: Any, offset: Any) -> Any:
    vector = Vector(pointer.dtype)

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        return vector.load(builder, builder.gep(arguments[0], [arguments[1]]))

    return vector(pointer, types.intp), emit


@intrinsic
def store(typing: Any, pointer: Any, offset: Any, vector: Any) -> Any:
    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        vector.store(builder, builder.gep(arguments[0], [arguments[1]]), arguments[2])

    return types.void(pointer, types.intp, vector), emit


@intrinsic
def zeros(typing: Any, pointer: Any) -> Any:
    """A vector of zeros of the pointer's type."""
    vector = Vector(pointer.dtype)
    return vector(pointer), lambda *_: vector.llvm(None)


@intrinsic
def total(typing: Any, vector: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        value = arguments[0]
        for level in range(vector.lanes.bit_length() - 1):
            partners = [lane ^ (1 << level) for lane in range(vector.lanes)]
            value = builder.fadd(value, vector.shuffle(builder, value, value, partners))
        return builder.extract_element(value, INT32(0))

    return vector.dtype(vector), emit


FLUSH_SUBNORMALS = 0x8040


@intrinsic
def swap_float_mode(typing: Any, keep: Any, add: Any) -> Any:
    """Set this thread's x86 float control word to (old & keep) | add, and return the old one.

    Decaying weights and momenta end as subnormal numbers, which slow x86 processors down up to a hundredfold.
    """

    def emit(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> ir.Value:
        if not _IS_X86:
            return INT32(0)
        slot = cgutils.alloca_once(builder, INT32)
        address = builder.bitcast(slot, cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.stmxcsr"), [address])
        old = builder.load(slot)
        builder.store(builder.or_(builder.and_(old, arguments[0]), arguments[1]), slot)
        builder.call(cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse.ldmxcsr"), [address])
        return old

    return types.int32(types.int32, types.int32), emit
