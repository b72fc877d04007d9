"""Loads artifacts through the Python package `gc_run`. It imports little, so that many processes can start quickly."""

import os
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

NATIVE = "gc_run._native"

# The driver keeps what it compiles from PTX in a cache on disk. This is the largest size that it accepts.
os.environ.setdefault("CUDA_CACHE_MAXSIZE", str(2**32))


@cache
def runtime(folder: Path) -> ModuleType:
    """The package that was packed with a folder of artifacts, since their plans may suit no other; else Python's."""
    for place in (folder, folder.parent):
        library = place / "python/gc_run/_native.abi3.so"
        if library.is_file() and (spec := spec_from_file_location(NATIVE, library)) and spec.loader:
            sys.path.append(str(place / "python"))  # for the helpers that the library imports
            module = module_from_spec(spec)
            spec.loader.exec_module(module)
            return module
    return import_module(NATIVE)


def load(artifact: Path, device: str) -> Any:
    return runtime(artifact.parent).load(artifact, device)


class Preloading:
    """Has the driver compile artifacts into its cache, in other processes, while this one makes the inputs."""

    def __init__(self, artifacts: list[Path]) -> None:
        distinct = list(dict.fromkeys(artifacts))
        count = min(os.cpu_count() or 1, (len(distinct) + 1) // 2)
        self.children = [subprocess.Popen([sys.executable, __file__, *distinct[k::count]]) for k in range(count)]

    def wait(self) -> None:
        for child in self.children:
            child.wait()


if __name__ == "__main__":
    kept = []  # dropping the last program would destroy the context
    for path in sys.argv[1:]:
        with suppress(Exception):  # it fails again when it is measured, and is reported then
            kept.append(load(Path(path), "gpu"))
            kept[-1]._compile_all()
