from collections.abc import Iterator
from os import PathLike
from typing import Any, Never, final

import numpy.typing as npt
from typing_extensions import CapsuleType, disjoint_base

__all__ = ["Array", "Error", "Program", "Table", "__version__", "load"]
__version__: str

class Error(Exception):
    """A fault in the artifact, the device, the inputs or the run."""

def load(path: str | PathLike[str], device: str = "auto") -> Program:
    """Loads the artifact in a folder, on "auto", "gpu", "gpu:N" or "cpu". Load only those that you trust."""

@final
class Program:
    """A compiled graph on a device."""

    def __call__(self, /, *args: Never, **inputs: object) -> dict[str, Array]:
        """Runs the graph, and waits for it. An input that is left out takes its default."""
    def bind(self, /, **inputs: object) -> Program:
        """A program that has these inputs already, uploaded and laid out once for all its calls."""
    def _time(self, /, runs: int) -> list[float]: ...
    def _profile(self, /) -> list[tuple[str, int, float]]: ...
    @property
    def device(self) -> str:
        """The name of its device."""
    @property
    def fallback(self) -> str | None:
        """Why "auto" took the CPU, if it did."""
    @property
    def inputs(self) -> dict[str, str]:
        """The declared type of each input that is not bound."""
    @property
    def outputs(self) -> dict[str, str]:
        """The type of each output."""

@disjoint_base
class Array:
    """An output. `np.asarray` takes any, and `from_dlpack` takes numbers without a copy."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The extent of each axis."""
    @property
    def type(self) -> str:
        """The type as a graph writes it, such as `f32[3]`."""
    @property
    def device(self) -> str:
        """Where it is: "cpu" or "gpu:N"."""
    def tolist(self) -> Any:
        """The elements as Python's own values, in nested lists. For rank 0, the one element."""
    def tocsr(self) -> Any:
        """A sparse matrix as a `scipy.sparse.csr_array`."""
    def __getitem__(self, key: Any, /) -> Any:
        """A name gives a field, where it lies. Anything else indexes a copy on the host."""
    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> npt.NDArray[Any]: ...
    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> CapsuleType: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...
    def __len__(self) -> int: ...
    def __iter__(self) -> Iterator[Any]: ...
    def __bool__(self) -> bool: ...
    def __int__(self) -> int: ...
    def __float__(self) -> float: ...
    def __index__(self) -> int: ...
    def __eq__(self, other: object, /) -> Any: ...
    def __ne__(self, other: object, /) -> Any: ...
    def __lt__(self, other: object, /) -> Any: ...
    def __le__(self, other: object, /) -> Any: ...
    def __gt__(self, other: object, /) -> Any: ...
    def __ge__(self, other: object, /) -> Any: ...
    def _parts(self) -> tuple[str, Any]: ...
    def _to_host(self) -> Array: ...

@final
class Table(Array):
    """An output of records of rank 1, which PyArrow, pandas and Polars take as a table."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> CapsuleType: ...

@final
class _StreamInfo:
    def __new__(cls, path: str | PathLike[str], device: str) -> _StreamInfo: ...
    @property
    def files(self) -> list[str]: ...
    @property
    def inputs(self) -> list[str]: ...
    @property
    def streamed(self) -> list[tuple[str, int]]: ...
    @property
    def outputs(self) -> list[str]: ...
    @property
    def row_outputs(self) -> list[str]: ...
    @property
    def needs_shape(self) -> bool: ...
    @property
    def needs_first_row(self) -> bool: ...
    @property
    def has_carries(self) -> bool: ...

@final
class _StreamSteps:
    def __new__(cls, path: str, device: str, memory: int | None) -> _StreamSteps: ...
    def shape(self, position: int, file: object) -> list[int]: ...
    def start(self, inputs: dict[str, object], shapes: list[list[int]]) -> tuple[object, object, object]: ...
    def advance(
        self, shared: object, earlier: object, first_row: int, partitions: list[object]
    ) -> tuple[object, list[Array]]: ...
    def join(self, shared: object, all: list[object]) -> object: ...
    def finish(self, shared: object, earlier: object) -> tuple[list[Array], list[Array]]: ...

def _concatenate(first: Array, rest: list[Array]) -> Array: ...
