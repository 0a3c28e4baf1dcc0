"""The arguments of a kernel: a struct that Python fills and machine code reads by name."""

import operator
from functools import cache
from typing import Any, ClassVar, Generic, TypeVar, get_args, get_origin

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from diffpc_compiler.native.primitive import Emitter, Value, extend, primitive

T = TypeVar("T", bound=np.generic)


class Pointer(Generic[T]):
    """A field that holds the address of an array. These methods exist only inside a kernel."""

    def __getitem__(self, index: int) -> Any: ...

    def __setitem__(self, index: int, value: Any) -> None: ...

    def __add__(self, elements: int) -> "Pointer[T]":
        raise TypeError("pointer arithmetic runs only inside a kernel")


class Struct:
    """A kernel's arguments. Fields are `int`, `float` (32 bits), `Pointer[dtype]` or a `Struct`.

    A `Pointer[Any]` takes the type of its first array, and a kernel is compiled for each such type.
    A field `x_stride` that is not given is the length of a row of the array `x`.
    A struct keeps alive whatever it points to. Fields may change between launches, not in one.
    """

    _kinds: ClassVar[dict[str, tuple[int, Any]]]
    _open: ClassVar[list[str]]
    """The fields whose types depend on their values."""

    def __init_subclass__(cls) -> None:
        cls._kinds = {
            name: (slot, _field_type(kind))
            for slot, (name, kind) in enumerate(cls.__annotations__.items())
        }
        cls._open = [n for n, (_, kind) in cls._kinds.items() if kind is None or kind is Struct]

    def __init__(self, **fields: Any) -> None:
        self._slots = np.zeros(len(self._kinds) + 1, np.int64)
        self._floats = self._slots.view(np.float64)
        self.address: int = self._slots.ctypes.data
        self._values: dict[str, Any] = {}
        self.set(**fields)
        for name, array in fields.items():
            if (stride := f"{name}_stride") in self._kinds and stride not in fields:
                self.set(**{stride: array.shape[1]})

    def set(self, **fields: Any) -> None:
        for name, value in fields.items():
            slot, kind = self._kinds[name]
            if kind is types.int64:
                self._slots[slot] = value
            elif kind is types.float32:
                self._floats[slot] = value
            elif kind is Struct:
                self._slots[slot] = value.address
            elif value is not (old := self._values.get(name)):
                if value.dtype != (
                    kind if kind is not None else (value if old is None else old).dtype
                ):
                    raise TypeError(f"{name} cannot point to {value.dtype}")
                self._slots[slot] = value.ctypes.data
            self._values[name] = value

    def get(self, name: str) -> Any:
        return self._values[name]


def type_of(struct: Struct) -> "StructType":
    """A struct's Numba type. A nested struct or a `Pointer[Any]` that is not set is left out."""
    values = (struct._values.get(name) for name in struct._open)
    given = (type_of(v) if isinstance(v, Struct) else getattr(v, "dtype", None) for v in values)
    kind: type = type(struct)
    return _type_given(kind, *given)


@cache
def _type_given(struct: type[Struct], *given: Any) -> "StructType":
    fields, chosen = {}, dict(zip(struct._open, given, strict=True))
    for name, (slot, declared) in struct._kinds.items():
        if (kind := chosen.get(name, declared)) is not None:
            is_pointer = isinstance(kind, np.dtype)
            fields[name] = slot, types.CPointer(from_dtype(kind)) if is_pointer else kind
    return StructType(struct.__name__, fields)


class StructType(types.Type):  # type: ignore[misc]
    def __init__(self, name: str, fields: dict[str, tuple[int, Any]]) -> None:
        self.fields, self._key = fields, f"{name}{fields}"
        super().__init__(name)

    def __repr__(self) -> str:
        return self._key

    @property
    def key(self) -> str:
        return self._key


def _field_type(annotation: Any) -> Any:
    """A Numba type for a number, a dtype or None for a pointer, or `Struct`."""
    if get_origin(annotation) is Pointer:
        (element,) = get_args(annotation)
        return None if element is Any else np.dtype(element)
    return {int: types.int64, float: types.float32}.get(annotation, Struct)


class _FieldTypes(AttributeTemplate):  # type: ignore[misc]
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:
        return struct.fields[name][1] if name in struct.fields else None


def _read_field(context: Any, builder: Any, struct: StructType, address: Any, name: str) -> Any:
    slot, kind = struct.fields[name]
    stored = ir.DoubleType() if kind is types.float32 else context.get_value_type(kind)
    pointer = builder.bitcast(builder.gep(address, [ir.IntType(64)(slot)]), stored.as_pointer())
    value = builder.load(pointer)
    # No store in a kernel changes a field, so LLVM may lift this load out of any loop.
    value.set_metadata("invariant.load", builder.module.add_metadata([]))
    return builder.fptrunc(value, ir.FloatType()) if kind is types.float32 else value


@primitive(lambda address, dtype: types.CPointer(dtype.instance_type))
def pointer_to(e: Emitter, address: Value, dtype: Value) -> Any:
    """`pointer_to(address, dtype)`: a pointer made from an address that a table holds."""
    return e.builder.inttoptr(address.ir, e.llvm(e.result))


def _advance(e: Emitter, pointer: Value, elements: Value) -> Any:
    return e.builder.gep(pointer.ir, [e.scalar(elements, types.int64)])


register_model(StructType)(lambda m, t: models.PrimitiveModel(m, t, ir.IntType(64).as_pointer()))
infer_getattr(_FieldTypes)
lower_getattr_generic(StructType)(_read_field)
extend(
    operator.add,
    lambda pointer, *_: pointer if isinstance(pointer, types.CPointer) else None,
    _advance,
    [(types.CPointer, types.Integer)],
)
