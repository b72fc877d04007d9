"""Files that pandas, Polars, PyArrow, DuckDB and NumPy write with their defaults, and ours as they read them."""

import json
import os
import subprocess
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from zoneinfo import ZoneInfo

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.json
import pyarrow.parquet as pq
import pytest

GC = Path(os.environ.get("GC", Path(__file__).parents[3] / "target/debug/gc"))
OSLO = ZoneInfo("Europe/Oslo")

# Each column's declared type, its type in Arrow, and its values.
COLUMNS = {
    "Order ID": ("i64", pa.int64(), [1, 2, 3, -(2**53)]),
    "units": ("i32?", pa.int32(), [7, None, -1, 0]),
    "weight": ("f64?", pa.float64(), [0.125, 1234.5, None, -3.0]),
    "price": ("decimal(2)?", pa.decimal128(9, 2), [Decimal("1234.50"), None, Decimal("-0.01"), Decimal("7.00")]),
    "paid": ("bool?", pa.bool_(), [True, False, None, True]),
    "item": ("str?", pa.string(), ['Crème, "brûlée"', "", None, "two\nlines \\ 日本"]),
    "day": ("date?", pa.date32(), [date(2024, 2, 29), None, date(1969, 12, 31), date(2000, 1, 1)]),
    "seen": (
        "timestamp?",
        pa.timestamp("us"),
        [datetime(2024, 3, 1, 12, 30, 0, 250001), datetime(1969, 12, 31, 23, 59, 59), None, datetime(2000, 1, 1)],
    ),
    "sold": (
        "timestamp?",
        pa.timestamp("us", "Europe/Oslo"),
        [datetime(2024, month, 1, 12, 30, tzinfo=OSLO) if month else None for month in (1, 7, 0, 12)],
    ),
    "opens": ("i64?", pa.time64("us"), [time(9, 30), None, time(23, 59, 59, 500000), time(0, 0)]),
    "took": ("i64?", pa.duration("us"), [timedelta(1, 7384, 5000), timedelta(0), None, timedelta(seconds=90)]),
    "region": ("str", pa.string(), ["São Paulo/2", "north", "north", "a=b c"]),
    "year": ("i32", pa.int32(), [2023, 2023, 2024, 2024]),
}
TABLE = pa.table({name: pa.array(values, arrow) for name, (_, arrow, values) in COLUMNS.items()})
PARTITIONS = ["year", "region"]


def by_duckdb(options):
    return lambda path: duckdb.from_arrow(TABLE).query("t", f"COPY t TO '{path}' {options}")


def from_duckdb(path):
    return duckdb.sql(f"FROM '{path / '**/*.parquet' if path.is_dir() else path}'").to_arrow_table()


def from_pandas(read, **options):
    return lambda path: pa.Table.from_pandas(read(path, **options))


def from_polars(read, **options):
    return lambda path: read(path, **options).to_arrow()


# For each engine and each file's name, how it writes the table and how it reads that file.
ENGINES = {
    "pandas": {
        "t.csv": (TABLE.to_pandas().to_csv, from_pandas(pd.read_csv)),
        "t.jsonl": (
            lambda path: TABLE.to_pandas().to_json(path, orient="records", lines=True),
            from_pandas(pd.read_json, lines=True),
        ),
        "t.parquet": (TABLE.to_pandas().to_parquet, from_pandas(pd.read_parquet)),
        "t.feather": (TABLE.to_pandas().to_feather, from_pandas(pd.read_feather)),
        "t": (lambda path: TABLE.to_pandas().to_parquet(path, partition_cols=PARTITIONS), from_pandas(pd.read_parquet)),
    },
    "polars": {
        # It cannot write a duration as CSV.
        "t.csv": (pl.DataFrame(TABLE).drop("took").write_csv, from_polars(pl.read_csv)),
        "t.jsonl": (pl.DataFrame(TABLE).write_ndjson, from_polars(pl.read_ndjson)),
        "t.parquet": (pl.DataFrame(TABLE).write_parquet, from_polars(pl.read_parquet)),
        "t.feather": (pl.DataFrame(TABLE).write_ipc, from_polars(pl.read_ipc)),
        "t": (
            lambda path: pl.DataFrame(TABLE).write_parquet(path, partition_by=PARTITIONS),
            from_polars(pl.read_parquet),
        ),
    },
    "pyarrow": {
        "t.csv": (lambda path: pa.csv.write_csv(TABLE, path), pa.csv.read_csv),
        "t.jsonl": (None, pa.json.read_json),
        "t.parquet": (lambda path: pq.write_table(TABLE, path), pq.read_table),
        "t.feather": (lambda path: pa.feather.write_feather(TABLE, path), pa.feather.read_table),
        "t": (lambda path: pq.write_to_dataset(TABLE, path, PARTITIONS), pq.read_table),
    },
    "duckdb": {
        "t.csv": (by_duckdb(""), from_duckdb),
        "t.jsonl": (by_duckdb(""), from_duckdb),
        "t.parquet": (by_duckdb(""), from_duckdb),
        "t": (by_duckdb("(FORMAT parquet, PARTITION_BY (year, region))"), from_duckdb),
    },
}
FILES = [(engine, name) for engine, files in ENGINES.items() for name in files]


def graph(declared):
    return f'Graph(inputs: {{"t": "{declared}"}}, nodes: {{}}, outputs: ["t"])'


def table_of(types):
    return graph("{" + ", ".join(f"`{name}`: {declared}" for name, declared in types.items()) + "}[n]")


def run(artifact, *arguments, **options):
    command = [GC.with_name("gc-run"), artifact, "--device", "cpu", "--json", *arguments]
    return subprocess.run(command, capture_output=True, **options)


def read(artifact, path, **options):
    done = run(artifact, f"t={path}", **options)
    assert done.returncode == 0, done.stderr.decode()
    return json.loads(done.stdout)["t"]


def schema(path):
    return subprocess.run([GC, "schema", path], capture_output=True, text=True, check=True).stdout.strip()


def as_json(value):
    """A value as `--json` prints it."""
    match value:
        case datetime():
            return value.replace(tzinfo=value.tzinfo or UTC).astimezone(UTC).isoformat().replace("+00:00", "Z")
        case date():
            return value.isoformat()
        case time():
            return as_json(datetime.combine(date.min, value) - datetime.min)
        case timedelta():
            return value // timedelta(microseconds=1)
        case Decimal():
            return float(value)
    return value


def columns(rows):
    rows = sorted(rows, key=lambda row: abs(row["Order ID"]))
    return {name: [as_json(row[name]) for row in rows] for name in rows[0]}


@pytest.mark.filterwarnings("ignore:.*(epoch|feather).*")
@pytest.mark.parametrize(("engine", "name"), [(engine, name) for engine, name in FILES if ENGINES[engine][name][0]])
def test_an_engines_file_reads_to_the_values_that_it_wrote(build, tmp_path, engine, name):
    path, (write, read_back) = tmp_path / name, ENGINES[engine][name]
    write(path)
    theirs = columns(read_back(path).to_pylist())
    types = {name: declared for name, (declared, _, _) in COLUMNS.items() if name in theirs}
    expected = {name: values for name, values in columns(TABLE.to_pylist()).items() if name in theirs}
    if (engine, name) == ("pandas", "t.csv"):
        # It writes an empty string as it writes a null.
        expected["item"] = theirs["item"]
    if (engine, name) == ("pandas", "t.jsonl"):
        # It writes times as bare milliseconds.
        refused = run(build(table_of(types)), f"t={path}")
        assert refused.returncode == 1 and b"unit as a time is unknown" in refused.stderr
        for column in ["day", "seen", "sold", "took"]:
            types[column], expected[column] = "i64?", theirs[column]
    assert columns(read(build(table_of(types)), path)) == expected
    assert schema(path).startswith("{`Order ID`: i64, units: ")


@pytest.fixture(scope="module")
def outputs(build, tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    pq.write_table(TABLE, folder / "in.parquet")
    artifact = build(table_of({name: declared for name, (declared, _, _) in COLUMNS.items()}))
    for name in ["t.csv", "t.jsonl", "t.parquet", "t.feather"]:
        run(artifact, "t=-", "--save", f"t={folder / name}", input=(folder / "in.parquet").read_bytes(), check=True)
    return folder


@pytest.mark.filterwarnings("ignore:.*feather.*")
@pytest.mark.parametrize(("engine", "name"), [(engine, name) for engine, name in FILES if name != "t"])
def test_our_output_opens_with_the_right_types(outputs, engine, name):
    table = ENGINES[engine][name][1](outputs / name)
    found, expected = columns(table.to_pylist()), columns(TABLE.to_pylist())
    times = {"day": pa.types.is_date, "seen": pa.types.is_timestamp, "sold": pa.types.is_timestamp}
    if name in ("t.csv", "t.jsonl"):
        # Text states no types. An engine may leave a time as text, and take an empty string and a null for the same.
        for column in times:
            parse = datetime.fromisoformat
            found[column], expected[column] = (
                [value and as_json(parse(value)) for value in values[column]] for values in (found, expected)
            )
        if name == "t.csv":
            found["item"], expected["item"] = ([item or None for item in it["item"]] for it in (found, expected))
    else:
        assert all(is_right(table[column].type) for column, is_right in times.items())
        assert table["sold"].type.tz and pa.types.is_decimal(table["price"].type)
    assert found == expected


def test_a_structured_array_and_an_archive_of_columns_are_tables(build, tmp_path):
    fields = [("Mass (g)", ">f4"), ("név", "U3"), ("code", "S2"), ("at", "M8[ns]"), ("on", "?"), ("rgb", "u1", (3,))]
    rows = [
        (0.5, "é日", b"a", "2024-03-01T12:30:00.000001999", True, (1, 2, 3)),
        (2, "", b"bc", "NaT", False, (4, 5, 6)),
    ]
    array = np.array(rows, np.dtype(fields, align=True))
    np.save(tmp_path / "t.npy", array)
    np.savez_compressed(tmp_path / "t.npz", **{name: array[name] for name in array.dtype.names}, other=np.array([{}]))
    declared = "{`Mass (g)`: f32, név: str, code: str, at: timestamp?, on: bool}[n]"
    for path in tmp_path.iterdir():
        assert schema(path) == declared
        assert read(build(graph(declared)), path) == [
            {"Mass (g)": 0.5, "név": "é日", "code": "a", "at": "2024-03-01T12:30:00.000001Z", "on": True},
            {"Mass (g)": 2.0, "név": "", "code": "bc", "at": None, "on": False},
        ]


def test_an_archive_gives_its_only_array_or_the_one_with_the_inputs_name(build, tmp_path):
    artifact, path = build(graph("i32[n, m]")), tmp_path / "t.npz"
    for arrays in [{"any": [[1, 2]]}, {"other": [0.5], "t": [[1, 2]]}]:
        np.savez(path, **arrays)
        assert read(artifact, path) == [[1, 2]]
    np.savez(path, a=[1], b=[2])
    assert b"it has the arrays `a`, `b`" in run(artifact, f"t={path}").stderr
