"""DuckDB's answers and times for the queries in tpch.sql."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from decimal import Decimal
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import duckdb

from tpch_answers import Table

WARM_RUNS = 5


@dataclass
class Result:
    answer: Table
    ms: float
    from_files_ms: float


def fraction(scale: Decimal) -> str:
    """The one parameter that depends on the scale factor: query 11's."""
    return f"{Decimal('0.0001') / scale:.10f}"


def connect(tables: Path, kind: str) -> Any:
    """A database in memory, with a TABLE or a VIEW for each file."""
    database = duckdb.connect()
    database.execute("SET enable_progress_bar = false")
    for path in tables.glob("*.parquet"):
        literal = str(path).replace("'", "''")
        database.execute(f"CREATE {kind} {path.stem} AS FROM read_parquet('{literal}')")
    return database


def timed(database: Any, sql: str) -> float:
    """The engine's own time to the last row, so that making Python objects is not held against it."""
    start = perf_counter()
    database.execute(f"CREATE OR REPLACE TEMPORARY TABLE answer AS {sql}")
    return (perf_counter() - start) * 1e3


def measure(loaded: Any, tables: Path, sql: str) -> Result:
    cursor = loaded.execute(sql)  # also the warm-up
    names = [column[0] for column in cursor.description]
    cells = [[cell if isinstance(cell, float | None) else str(cell) for cell in row] for row in cursor.fetchall()]
    ms = median(timed(loaded, sql) for _ in range(WARM_RUNS))
    with connect(tables, "VIEW") as fresh:
        return Result([names, *cells], ms, timed(fresh, sql))


def results(folder: Path, scale: Decimal, queries: Iterable[int]) -> tuple[str, dict[int, Result]]:
    """A description of the peer, and its results: from the folder, where the same peer has run the same SQL."""
    threads = duckdb.sql("SELECT current_setting('threads')").fetchall()[0][0]
    peer = f"DuckDB {duckdb.__version__} on {threads} threads"
    statements = Path(__file__).with_name("tpch.sql").read_text().format(fraction=fraction(scale)).split(";")
    loaded, found = None, {}
    for query in queries:
        sql = statements[query - 1]
        saved = folder / f"duckdb-{hashlib.sha256((peer + sql).encode()).hexdigest()[:16]}.json"
        if not saved.exists():
            loaded = loaded or connect(folder / "tables", "TABLE")
            saved.write_text(json.dumps(asdict(measure(loaded, folder / "tables", sql))))
        found[query] = Result(**json.loads(saved.read_text()))
    return peer, found
