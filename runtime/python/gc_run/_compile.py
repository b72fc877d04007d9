"""Compiles a graph or a query with the program `gc`, and keeps the artifact in a cache."""

import hashlib
import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from importlib import metadata
from os import PathLike
from pathlib import Path

from gc_run._native import Error, Program, _has_gpu, load

AnyPath = str | PathLike[str]

FILE_NAME = re.compile(r"[^\n]*\.(ron|sql)", re.IGNORECASE)
SQL = re.compile(r"(\s|\(|/\*.*?\*/)*+(--|(select|with|create|values|from|table)\b)", re.IGNORECASE | re.DOTALL)


def compile(source: AnyPath, device: str = "auto", *, inputs: AnyPath | Mapping[str, AnyPath] | None = None) -> Program:
    """Compiles a graph or a SQL query, from its text or its file, and loads it as `load` does.

    `inputs` gives the types of the tables that a query does not declare: a folder of files, or a file for each name.
    """
    compiler, text = _compiler(), None
    if isinstance(source, str) and not FILE_NAME.fullmatch(source):
        source, text = "-", source
    if SQL.match(text) if text is not None else Path(source).suffix.lower() == ".sql":
        source, text = "-", _translate(compiler, source, text, inputs)
    graph, options = ["--", os.fspath(source)], ["--target", _targets(device)]

    # The checked graph includes all that the text calls or uses.
    identity = (compiler.stat().st_size, compiler.stat().st_mtime_ns, options)
    key = hashlib.sha256(f"{identity}{_run([compiler, 'check', '--key', *graph], text)}".encode())
    artifact = _cache() / key.hexdigest()[:32]
    try:
        return load(artifact, device)
    except Error:  # it is missing or damaged, or another kind of processor has built it
        _run([compiler, "build", "-o", artifact, *options, *graph], text)
    return load(artifact, device)


def _compiler() -> Path:
    if named := os.environ.get("GC"):
        if not (found := shutil.which(named)):
            raise Error(f"GC names `{named}`, which is no program")
        return Path(found).absolute()
    for distribution in metadata.distributions(name="gc-compiler"):
        for file in distribution.files or []:
            if file.name == "gc":
                return Path(file.locate()).resolve()
    raise Error("`compile` needs the compiler: install the wheel gc-compiler, or name the program `gc` in GC")


def _targets(device: str) -> str:
    """A GPU needs no `cc`. With "auto", the CPU stands by for one that refuses the kernels."""
    if device == "cpu" or (device == "auto" and not _has_gpu()):
        return "cpu"
    return "ptx,cpu" if device == "auto" and shutil.which("cc") else "ptx"


def _cache() -> Path:
    """Only its owner may write there, since an artifact is executable code."""
    all_caches = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = Path(os.environ.get("GC_CACHE") or all_caches / "gc").absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise Error(f"cannot make the cache `{folder}`: {error.strerror}; name another folder in GC_CACHE") from None
    return folder


def _translate(compiler: Path, query: AnyPath, text: str | None, inputs: AnyPath | Mapping[str, AnyPath] | None) -> str:
    """The graph of a query's file, or of its text."""
    folder: list[AnyPath] = (
        [] if inputs is None or isinstance(inputs, Mapping) else ["--inputs", Path(inputs).absolute()]
    )
    tables = [f"{name}={Path(file).absolute()}" for name, file in inputs.items()] if isinstance(inputs, Mapping) else []
    if text is None:
        return _run([compiler, "sql", *folder, "--", query, *tables])
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "query.sql").write_text(text, encoding="utf-8")
        return _run([compiler, "sql", *folder, "--", "query.sql", *tables], folder=scratch)


def _run(command: list[AnyPath], text: str | None = None, folder: str | None = None) -> str:
    done = subprocess.run(
        command, input=text or "", cwd=folder, capture_output=True, encoding="utf-8", errors="replace"
    )
    if done.returncode != 0:
        raise Error(done.stderr.strip() or f"the compiler ended with status {done.returncode}")
    return done.stdout
