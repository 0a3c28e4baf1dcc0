"""Primitives: new operations for Numba, each a typing rule and the LLVM IR that it emits."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin, models, register_model


class VectorType(types.Type):  # type: ignore[misc]
    """A SIMD vector of `lanes` numbers or booleans. LLVM splits it to suit the CPU."""

    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"<{lanes} x {dtype}>")


def _vector_model(manager: Any, vector: VectorType) -> Any:
    lane = manager.lookup(vector.dtype).get_value_type()
    return models.PrimitiveModel(manager, vector, ir.VectorType(lane, vector.lanes))


register_model(VectorType)(_vector_model)


class Value(NamedTuple):
    """An argument while its code is emitted: its Numba type and its LLVM value."""

    type: Any
    ir: Any


@dataclass(frozen=True)
class Emitter:
    """A primitive's IR builder. `result` is the Numba type that the primitive must return."""

    context: Any
    builder: Any
    result: Any

    def llvm(self, numba_type: Any) -> Any:
        return self.context.get_value_type(numba_type)

    def scalar(self, value: Value, dtype: Any) -> Any:
        return self.context.cast(self.builder, value.ir, value.type, dtype)

    def vector(self, value: Value, like: VectorType) -> Any:
        """The value with the lanes of `like`: a scalar is repeated, and a vector converted."""
        b, wanted = self.builder, self.llvm(like)
        if not isinstance(value.type, VectorType):
            lane = self.scalar(value, like.dtype)
            first = b.insert_element(wanted(ir.Undefined), lane, ir.IntType(32)(0))
            return self.shuffle(first, first, [0] * like.lanes)
        old, new = value.type.dtype, like.dtype
        if old == new:
            return value.ir
        if isinstance(old, types.Float):
            return b.fptosi(value.ir, wanted)
        signed = old != types.boolean and old.signed
        if isinstance(new, types.Float):
            return (b.sitofp if signed else b.uitofp)(value.ir, wanted)
        if old != types.boolean and old.bitwidth > new.bitwidth:
            return b.trunc(value.ir, wanted)
        return (b.sext if signed else b.zext)(value.ir, wanted)

    def shuffle(self, a: Any, b: Any, lanes: Sequence[int]) -> Any:
        order = ir.VectorType(ir.IntType(32), len(lanes))(list(lanes))
        return self.builder.shuffle_vector(a, b, order)

    def address(self, pointer: Value, index: Value, pointee: Any) -> Any:
        element = self.builder.gep(pointer.ir, [self.scalar(index, types.int64)])
        return self.builder.bitcast(element, pointee.as_pointer())

    def call(self, name: str, result: Any, *args: Any) -> Any:
        """Call an LLVM intrinsic. A `{}` in its name stands for the type of its first argument."""
        if "{}" in name:
            name = name.format(f"v{args[0].type.count}{args[0].type.element.intrinsic_name}")
        function_type = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, function_type, name)
        return self.builder.call(function, args)

    def cpu(self) -> tuple[str, set[str]]:
        """The architecture and the features of the CPU that Numba compiles for."""
        triple, _, features = self.context.codegen().magic_tuple()
        return triple.split("-")[0], {name[1:] for name in features.split(",") if name[:1] == "+"}


Emit = Callable[..., Any]


def primitive(result: Callable[..., Any]) -> Callable[[Emit], Callable[..., Any]]:
    """Define a function for kernels. `result` maps its arguments' types to its own."""

    def define(emit: Emit) -> Callable[..., Any]:
        def handle(*args: object) -> NoReturn:
            raise TypeError(f"{emit.__name__} runs only inside a kernel")

        handle.__name__, handle.__doc__ = emit.__name__, emit.__doc__
        extend(handle, result, emit, [(types.VarArg(types.Any),)])
        return handle

    return define


def extend(
    function: Callable[..., Any],
    result: Callable[..., Any],
    emit: Emit,
    forms: Sequence[tuple[Any, ...]],
) -> None:
    """Give a function or operator a meaning for the arguments to which `result` gives a type."""

    class Template(AbstractTemplate):  # type: ignore[misc]
        prefer_literal = True

        def generic(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            returned = result(*args)
            return None if returned is None else signature(returned, *args)

    def lower(context: Any, builder: Any, call: Any, args: Sequence[Any]) -> Any:
        emitted = emit(Emitter(context, builder, call.return_type), *map(Value, call.args, args))
        return context.get_dummy_value() if call.return_type == types.none else emitted

    infer_global(function, types.Function(type("Typing", (Template,), {"key": function})))
    for form in forms:
        lower_builtin(function, *form)(lower)
