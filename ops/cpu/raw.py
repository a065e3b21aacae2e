"""Raw addresses for kernels: memory, other kernels, and counters that threads share."""

import os
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from .simd import intrinsic, lowered


def _pointer_to(element: Any, machine_type: Any) -> Any:
    def emit(builder: Any, address: Any) -> Any:
        return builder.inttoptr(address, machine_type.as_pointer())

    return intrinsic(lambda _, address: lowered(types.CPointer(element)(types.int64), emit))


floats = _pointer_to(types.float32, ir.FloatType())
integers = _pointer_to(types.int64, ir.IntType(64))


@intrinsic
def prefetch(_: Any, address: Any) -> Any:
    """Start to bring a cache line in. Any address will do."""

    def emit(builder: Any, address: Any) -> None:
        byte, flag = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [builder.inttoptr(address, byte), flag(0), flag(2), flag(1)])

    return lowered(types.none(types.int64), emit)


@intrinsic
def call(_: Any, function: Any, arguments: Any) -> Any:
    """Call the C function at an address, with a tuple of int64 arguments."""

    def emit(builder: Any, function: Any, arguments: Any) -> None:
        values = cgutils.unpack_tuple(builder, arguments)
        kind = ir.FunctionType(ir.IntType(8).as_pointer(), [value.type for value in values])
        builder.call(builder.inttoptr(function, kind.as_pointer()), values)

    return lowered(types.none(types.int64, types.UniTuple(types.int64, len(arguments))), emit)


@intrinsic
def count_up(_: Any, counters: Any, at: Any) -> Any:
    """Add 1 to a counter atomically, and return what it held. Earlier writes are published."""

    def emit(builder: Any, data: Any, at: Any) -> Any:
        return builder.atomic_rmw("add", builder.gep(data, [at]), at.type(1), "acq_rel")

    return lowered(types.int64(counters, types.int64), emit)


@intrinsic
def counted(_: Any, counters: Any, at: Any) -> Any:
    """A counter's value. What threads wrote before they counted is then visible."""

    def emit(builder: Any, data: Any, at: Any) -> Any:
        return builder.load_atomic(builder.gep(data, [at]), "acquire", align=8)

    return lowered(types.int64(counters, types.int64), emit)


@intrinsic
def give_way(_: Any) -> Any:
    """Let another thread have this core, if one is waiting for it."""

    def emit(builder: Any) -> None:
        if os.name == "posix":
            kind = ir.FunctionType(ir.IntType(32), [])
            builder.call(cgutils.get_or_insert_function(builder.module, kind, "sched_yield"), [])

    return lowered(types.none(), emit)
