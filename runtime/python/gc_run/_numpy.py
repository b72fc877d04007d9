"""The conversions that the native module leaves to Python and NumPy."""

import sys
from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, date, time, timedelta
from decimal import Decimal
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np
import numpy.typing as npt

from gc_run._native import Array, Error


def plain(value: Any, rank: int) -> npt.NDArray[Any] | bool | None:
    """Converts an input to a NumPy array that DLPack takes.

    Returns False if the input should go through Arrow or JSON, and None if its own `__dlpack__` is the only way.
    """
    is_numpy = isinstance(getattr(value, "dtype", None), np.dtype)
    # By way of Arrow, the NaNs of a series that NumPy holds would be nulls.
    if rank == 1 and not is_numpy and (hasattr(value, "__arrow_c_stream__") or hasattr(value, "__arrow_c_array__")):
        return False
    if hasattr(value, "__dlpack__") and not isinstance(value, np.ndarray | Array):
        return None
    if _has_nulls(value) or not (hasattr(value, "__array__") or isinstance(value, bytearray | memoryview)):
        return False
    array = np.asarray(value)
    if array.dtype.name == "bfloat16":
        array = array.astype(np.float32)
    return array.dtype.kind in "biufc" and np.array(array, dtype=array.dtype.newbyteorder("="), order="C")


def _has_nulls(value: Any) -> bool:
    """Whether a masked array, or an array of one of pandas' nullable types, has any null."""
    return np.ma.is_masked(value) or (hasattr(getattr(value, "dtype", None), "na_value") and value.isna().any())


def simpler(value: Any) -> object:
    """Converts part of an input one step towards the types that JSON has."""
    if hasattr(value, "__dask_graph__"):
        return value.compute()
    if (pandas := sys.modules.get("pandas")) and (value is pandas.NA or value is pandas.NaT):
        return None
    if isinstance(value, complex):
        return [value.real, value.imag]
    if isinstance(value, Decimal):
        return str(value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "M":
        times = np.asarray(value)
        is_null = np.isnat(times) | np.ma.getmaskarray(value)
        return np.where(is_null, np.array(None), np.datetime_as_string(times, unit="auto")).tolist()
    if isinstance(value, timedelta):
        return simpler(value.to_timedelta64() if hasattr(value, "to_timedelta64") else np.timedelta64(value))
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind == "m":
        return _microseconds(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Sequence):
        return list(value)
    raise TypeError(f"a `{type(value).__name__}` does not convert to it")


def _microseconds(durations: Any) -> object:
    """Durations in the unit that they have when they come by way of Arrow."""
    given = np.asarray(durations)
    is_null = np.isnat(given) | np.ma.getmaskarray(durations)
    if np.datetime_data(given.dtype)[0] == "ns":
        given = np.sign(given.view(np.int64)) * abs(given).astype("timedelta64[us]")
    converted = given.astype("timedelta64[us]", casting="same_kind")
    if not np.all(is_null | (converted.astype(given.dtype) == given)):
        raise TypeError("a duration is not a whole number of microseconds that fits `i64`")
    return np.where(is_null, np.array(None), converted.astype(np.int64)).tolist()


def as_array(array: Array, dtype: npt.DTypeLike | None, copy: bool | None) -> npt.NDArray[Any]:
    is_shared = array.device == "cpu" and array._parts()[0] == "number"
    values = to_numpy(array)
    converted = np.asarray(values, dtype)
    is_shared = is_shared and converted is values
    if copy is False and not is_shared:
        raise ValueError(f"NumPy cannot have `{array.type}` on {array.device} without a copy")
    return converted.copy() if copy and is_shared else converted


def dtype_of(array: Array) -> np.dtype[Any]:
    return to_numpy(array._empty()).dtype


def to_numpy(array: Array) -> npt.NDArray[Any]:
    kind, parts = array._parts()
    match kind:
        case "number":
            return np.from_dlpack(array if array.device == "cpu" else array._to_host())
        case "complex":
            return np.from_dlpack(array)
        case "bf16":
            return _bfloat16(np.frombuffer(parts, np.uint16).reshape(array.shape))
        case "date":
            return to_numpy(parts).astype("datetime64[D]")
        case "timestamp":
            return to_numpy(parts).astype("datetime64[us]")
        case "tuple" | "record":
            prefix = "f" if kind == "tuple" else ""
            fields = {prefix + name: to_numpy(field) for name, field in parts.items()}
            records = np.empty(array.shape, [(name, field.dtype) for name, field in fields.items()])
            for name, field in fields.items():
                records[name] = field
            return records
        case "sparse":
            offsets, col, value = map(to_numpy, parts.values())
            dense = np.zeros(array.shape, value.dtype)
            np.add.at(dense, (np.repeat(np.arange(len(dense)), np.diff(offsets)), col), value)
            return dense
    return _objects(_elements(array), array.shape)


def _bfloat16(bits: npt.NDArray[np.uint16]) -> npt.NDArray[Any]:
    """NumPy has no such type of its own, so without ml_dtypes the values are widened."""
    if find_spec("ml_dtypes"):
        return bits.view(import_module("ml_dtypes").bfloat16).copy()
    return np.asarray(bits.astype(np.uint32) << np.uint32(16)).view(np.float32)


def to_list(array: Array) -> Any:
    if array._parts()[0] in ("number", "bf16", "complex", "date", "sparse"):
        return to_numpy(array).tolist()
    return _objects(_elements(array), array.shape).tolist()


def to_value(array: Array) -> Any:
    """An output as the NumPy or Python value that indexing, comparing and printing work on."""
    return to_numpy(array)[()] if array.shape or array._parts()[0] in ("number", "bf16", "complex") else to_list(array)


def to_csr(array: Array) -> Any:
    kind, parts = array._parts()
    if kind != "sparse":
        raise Error(f"`{array.type}` is not a sparse matrix")
    from scipy.sparse import csr_array

    offsets, col, value = map(to_numpy, parts.values())
    return csr_array((value, col, offsets), shape=array.shape)


def _objects(elements: Iterable[object], shape: tuple[int, ...]) -> npt.NDArray[Any]:
    return np.fromiter(elements, object).reshape(shape)


def _elements(array: Array) -> Iterable[Any]:
    """Python's own values, in row-major order."""
    kind, parts = array._parts()
    match kind:
        case "str":
            return parts
        case "timestamp":
            return (instant.replace(tzinfo=UTC) for instant in to_numpy(array).ravel().tolist())
        case "decimal":
            scale, high, low = parts
            unscaled = ((high << 64) + low for high, low in zip(_elements(high), _elements(low), strict=True))
            return (Decimal(f"{digits}e-{scale}") for digits in unscaled)
        case "optional":
            return (None if is_null else value for is_null, value in zip(*map(_elements, parts), strict=True))
        case "tuple":
            return zip(*map(_elements, parts.values()), strict=True)
        case "record":
            return (dict(zip(parts, row, strict=True)) for row in zip(*map(_elements, parts.values()), strict=True))
    return to_numpy(array).ravel().tolist()
