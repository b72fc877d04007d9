"""Runs an artifact of `gc build --stream` over partitions, on the workers of a Dask cluster.

query = gc_run.dask.load("build/q01")
query(lineitem=dask.dataframe.read_parquet("lineitem"))["answer"]
"""

import hashlib
import os
import pickle
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

import dask
from dask.delayed import Delayed, delayed
from dask.utils import parse_bytes

from gc_run._native import Array, Error, _concatenate, _StreamInfo, _StreamSteps

__all__ = ["Program", "load"]

Shape = list[int]
# How many partitions' results one task merges.
FAN_IN = 8

# The artifact that this worker ran last.
_streams: dict[tuple[str, str, int | None], _StreamSteps] = {}
# A worker's threads take turns at its device, where each run uses all cores.
_device = threading.Lock()


@dataclass(frozen=True)
class _Artifact:
    """An artifact's files, which travel with the tasks so that the workers need share no disk with the client."""

    digest: str
    device: str
    memory: int | None
    files: dict[str, bytes] = field(repr=False)

    @contextmanager
    def loaded(self) -> Iterator[_StreamSteps]:
        with _device:
            key = self.digest, self.device, self.memory
            if key not in _streams:
                _streams.clear()
                with tempfile.TemporaryDirectory() as folder:
                    for name, content in self.files.items():
                        Path(folder, name).write_bytes(content)
                    _streams[key] = _StreamSteps(folder, self.device, self.memory)
            yield _streams[key]


@dataclass(frozen=True)
class _Shared:
    """The values that all partitions share.

    Dask computes them again if they are lost, and groups may then come in another order. The digest detects that.
    """

    values: object
    digest: str

    def check(self, progress: "_Progress") -> object:
        if progress.digest not in ("", self.digest):
            raise Error("what the partitions share was lost with its workers, and came out in another order; run again")
        return progress.values


@dataclass(frozen=True)
class _Progress:
    """The partial results and carries after consecutive partitions, and the digest of the shared values they used."""

    values: object = ((), ())
    digest: str = ""


def _digest(values: object) -> str:
    return hashlib.blake2b(pickle.dumps(values)).hexdigest()


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _measure(artifact: _Artifact, position: int, rank: int, partition: Any) -> Shape:
    """The shape of a file or a computed partition of the streamed input at this position."""
    if partition is None:
        return [0]
    if getattr(partition, "shape", None):
        return list(partition.shape[:rank])
    with artifact.loaded() as stream:
        return stream.shape(position, partition)


def _first_rows(shapes: list[Shape]) -> list[int]:
    return list(accumulate((shape[0] for shape in shapes), initial=0))


def _whole_shape(shapes: list[Shape]) -> Shape:
    rows = {tuple(shape[1:]) for shape in shapes if shape[0] > 0} or {tuple(shapes[0][1:])}
    if len(rows) > 1:
        raise Error(f"the partitions of an input have rows of different shapes: {sorted(rows)}")
    return [sum(shape[0] for shape in shapes), *rows.pop()]


def _start(artifact: _Artifact, inputs: dict[str, object], shapes: list[list[Shape]]) -> _Shared:
    """`shapes` has those of each streamed input's partitions, if the graph needs them."""
    for side_by_side in zip(*shapes, strict=True):
        if len({shape[0] for shape in side_by_side}) > 1:
            raise Error(f"the inputs that are streamed side by side have partitions of shapes {list(side_by_side)}")
    with artifact.loaded() as stream:
        values = stream.start(inputs, [_whole_shape(own) for own in shapes])
    return _Shared(values, _digest(values[2]))


def _advance(
    artifact: _Artifact,
    shared: _Shared,
    progress: _Progress,
    first_row: int,
    partition: list[object],
    shapes: list[Shape],
) -> tuple[_Progress, list[Array]]:
    """Runs over one partition of each streamed input. `shapes` are those that the run has assumed, if any."""
    for position, (part, assumed) in enumerate(zip(partition, shapes, strict=False)):
        if not _is_path(part) and (found := _measure(artifact, position, len(assumed), part)) != assumed:
            raise Error(
                f"a partition has shape {found}, but its array's `chunks` or an earlier pass over it gave {assumed}"
            )
    # `Program.delayed` gives None for a partition with no rows.
    partition = [[] if part is None else part for part in partition]
    with artifact.loaded() as stream:
        values, rows = stream.advance(shared.values, shared.check(progress), first_row, partition)
    return _Progress(values, shared.digest), rows


def _join(artifact: _Artifact, shared: _Shared, all_progress: list[_Progress]) -> _Progress:
    with artifact.loaded() as stream:
        return _Progress(
            stream.join(shared.values, [shared.check(progress) for progress in all_progress]), shared.digest
        )


def _finish(artifact: _Artifact, shared: _Shared, progress: _Progress) -> tuple[list[Array], list[Array]]:
    with artifact.loaded() as stream:
        return stream.finish(shared.values, shared.check(progress))


def _rows_of(outputs: list[Array], position: int) -> Array | None:
    return outputs[position] if outputs else None


def _rows(value: Any) -> int | None:
    """An array's number of rows, if that is known without computing it."""
    shape = getattr(value, "shape", None)
    return shape[0] if isinstance(shape, tuple) and shape and isinstance(shape[0], int) else None


@dataclass(frozen=True)
class _Partitioned:
    """A streamed input."""

    # Files, or `Delayed` values.
    partitions: list[Any]
    # Their shapes, if a Dask array's `chunks` give them.
    shapes: list[Shape] | None = None


def _partitioned(name: str, value: Any, like: Any) -> _Partitioned:
    """Splits a streamed input. `like` is the first streamed input, whose chunks the others take."""
    if isinstance(value, Delayed):
        return _Partitioned([value])
    if _rows(like) is not None and _rows(value) is not None:
        import dask.array

        if _rows(value) != _rows(like):
            raise Error(f"input `{name}` has {_rows(value)} rows, and is streamed beside one of {_rows(like)}")
        if hasattr(like, "rechunk"):
            value = dask.array.asarray(value).rechunk({0: like.chunks[0]})
    if hasattr(value, "rechunk") and hasattr(value, "to_delayed"):
        value = value.rechunk(dict.fromkeys(range(1, value.ndim), -1))
        is_known = _rows(value) is not None and all(isinstance(extent, int) for extent in value.shape)
        shapes = [[int(rows), *value.shape[1:]] for rows in value.chunks[0]] if is_known else None
        return _Partitioned(list(value.to_delayed().ravel()), shapes)
    if hasattr(value, "to_delayed"):
        return _Partitioned(list(value.to_delayed()))
    if isinstance(value, list | tuple) and value and all(_is_path(part) or isinstance(part, Delayed) for part in value):
        return _Partitioned(list(value))
    raise Error(
        f"input `{name}` is streamed, so it must be a Dask array or dataframe, or a list of files or delayed parts"
    )


class Program:
    """An artifact that streams, for the current Dask client or scheduler."""

    def __init__(self, info: _StreamInfo, artifact: _Artifact) -> None:
        self._info = info
        self._artifact = delayed(artifact, traverse=False)

    def __call__(self, /, **inputs: object) -> dict[str, Array]:
        """Runs the graph, and brings all its outputs here."""
        (outputs,) = dask.compute(self.delayed(**inputs))
        for name in self._info.row_outputs:
            first, *rest = (rows for rows in outputs[name] if rows is not None)
            outputs[name] = _concatenate(first, rest)
        return dict(outputs)

    def delayed(self, /, **inputs: object) -> dict[str, Any]:
        """Each output as a `Delayed`. A row-wise one is a list of them in order, which give some rows or None."""
        info, artifact = self._info, self._artifact
        if unknown := inputs.keys() - set(info.inputs):
            raise Error(f"there is no input `{min(unknown)}`; the inputs are `{'`, `'.join(info.inputs)}`")
        streamed = {name: inputs.pop(name, None) for name, _ in info.streamed}
        each = [_partitioned(name, value, next(iter(streamed.values()))) for name, value in streamed.items()]
        if len({len(own.partitions) for own in each}) > 1:
            raise Error(
                f"`{'`, `'.join(streamed)}` are streamed side by side, but have different numbers of partitions"
            )
        partitions = [list(partition) for partition in zip(*(own.partitions for own in each), strict=True)]

        shapes = self._shapes(each) if info.needs_shape or info.needs_first_row else []
        first_rows = delayed(_first_rows)(shapes[0]) if info.needs_first_row else [0] * len(partitions)
        whole = {name: delayed(value, traverse=False) for name, value in inputs.items()}
        shared = delayed(_start)(artifact, whole, shapes if info.needs_shape else [])

        nothing = delayed(_Progress(), traverse=False)
        all_progress: list[Delayed] = []
        rows = []
        for index, partition in enumerate(partitions):
            before = all_progress.pop() if info.has_carries and all_progress else nothing
            assumed = [own[index] for own in shapes]
            progress, own = delayed(_advance, nout=2)(artifact, shared, before, first_rows[index], partition, assumed)
            all_progress.append(progress)
            rows.append(own)
        while len(all_progress) > 1:
            all_progress = [
                delayed(_join)(artifact, shared, all_progress[at : at + FAN_IN])
                for at in range(0, len(all_progress), FAN_IN)
            ]
        last, rest = delayed(_finish, nout=2)(artifact, shared, all_progress[0])

        others = [name for name in info.outputs if name not in info.row_outputs]
        outputs: dict[str, Any] = {name: rest[position] for position, name in enumerate(others)}
        for position, name in enumerate(info.row_outputs):
            outputs[name] = [delayed(_rows_of)(own, position) for own in [*rows, last]]
        return {name: outputs[name] for name in info.outputs}

    def _shapes(self, inputs: list[_Partitioned]) -> list[Any]:
        """The shape of each partition of each streamed input. Those of files are `Delayed`.

        No partition can run until all shapes are known, so Dask would hold every partition that it computed to measure.
        Those are therefore measured now, in a pass of their own, and computed again by the run.
        """
        shapes: list[Any] = []
        for position, (own, (_, rank)) in enumerate(zip(inputs, self._info.streamed, strict=True)):
            if own.shapes is None:
                shapes.append([delayed(_measure)(self._artifact, position, rank, part) for part in own.partitions])
            else:
                shapes.append([shape[:rank] for shape in own.shapes])
        if any(own.shapes is None and not all(map(_is_path, own.partitions)) for own in inputs):
            (shapes,) = dask.compute(shapes)
        return shapes


def _bytes(memory: str | int) -> int:
    with suppress(ValueError):
        if 0 < (count := parse_bytes(memory)) < 1 << 64:
            return count
    raise Error(f"`memory` is {memory!r}, and must be a number of bytes or a size such as '2GB'")


def load(path: str | os.PathLike[str], device: str = "auto", memory: str | int | None = None) -> Program:
    """Reads an artifact that was built with `--stream`. Each worker runs it on its own `device`, within `memory`."""
    info = _StreamInfo(path, device)
    files = {name: Path(path, name).read_bytes() for name in info.files}
    return Program(info, _Artifact(_digest(files), device, None if memory is None else _bytes(memory), files))
