"""Tables, their values, and tuples and records."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gc_run
from graphs import echo

TABLE = echo(t="{id: i32, name: str?, day: date, price: decimal(2), place: {x: f64?, y: bool}}[n]")
ROWS = [
    {"id": 1, "name": "é", "day": date(1998, 12, 1), "price": Decimal("-0.50"), "place": {"x": 1.5, "y": True}},
    {"id": 2, "name": None, "day": date(2024, 2, 29), "price": Decimal("1234.56"), "place": {"x": None, "y": False}},
    {"id": 3, "name": "", "day": date(1970, 1, 1), "price": Decimal("0.00"), "place": {"x": -2.0, "y": True}},
]
ARROW = pa.Table.from_pylist(ROWS)
FORMS = {
    "table": lambda: ARROW,
    "chunks": lambda: pa.concat_tables([ARROW[:1], ARROW[:0], ARROW[1:]]),
    "batch": lambda: ARROW.to_batches()[0],
    "reader": lambda: pa.RecordBatchReader.from_batches(ARROW.schema, iter(ARROW.to_batches(2))),
    "structs": lambda: pa.array([ROWS[2], *ROWS])[1:],
    "pandas": lambda: pd.DataFrame(ROWS).assign(extra=1.0).rename(columns={"id": "ID"}),
    "polars": lambda: pytest.importorskip("polars").DataFrame(ROWS),
    "odd column": lambda: pd.DataFrame(ROWS).assign(extra=[object(), 1, "x"]),
    "index": lambda: pd.DataFrame(ROWS).drop(columns="id").set_index(pd.RangeIndex(1, 4, name="id")),
    "rows": lambda: ROWS,
    "lists": lambda: ARROW.to_pydict(),
    "columns": lambda: {name: ARROW[name] for name in ARROW.column_names},
    "numpy": lambda: {name: ARROW[name].to_numpy() for name in ARROW.column_names},
    "series": lambda: dict(pd.DataFrame(ROWS).items()),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_table_comes_in_any_form(load, form):
    assert load(TABLE)(t=FORMS[form]())["t"].tolist() == ROWS


def test_a_table_goes_to_every_library(load):
    program = load(TABLE)
    table = program(t=ARROW)["t"]
    assert isinstance(table, gc_run.Table) and len(table) == 3
    assert pa.table(table).to_pylist() == ROWS
    assert pd.DataFrame.from_arrow(table)["price"].tolist() == [row["price"] for row in ROWS]
    assert program(t=table)["t"].tolist() == ROWS
    assert table["place.x"].tolist() == [1.5, None, -2.0]
    records = np.asarray(table)
    assert (records["id"].dtype, records["day"].dtype, records["name"].tolist()) == ("i4", "M8[D]", ["é", None, ""])
    assert pa.table(program(t=ARROW[:0])["t"]).num_rows == 0
    assert pytest.importorskip("polars").DataFrame(table).to_dicts() == ROWS


def test_scalars_tuples_and_records(load):
    types = {"s": "str", "d": "date", "p": "decimal(30, 2)", "o": "u64?", "t": "(f32, {a: str, b: bool})"}
    values = {"s": "a\0b", "d": date(1, 1, 1), "p": Decimal(f"{10**27}.25"), "o": 2**64 - 1}
    values["t"] = (float("-inf"), {"a": "x", "b": True})
    program = load(echo(**types))
    assert {name: output.tolist() for name, output in program(**values).items()} == values
    outputs = program(s=np.str_("x"), d="1998-12-01", p=1.5, o=None, t=[np.float32(2), {"b": np.True_, "a": ""}])
    assert [outputs[name] for name in "sdpo"] == ["x", date(1998, 12, 1), Decimal("1.50"), None]
    first, second = outputs["t"]
    assert (first, second, outputs["t"]["1.b"]) == (2, {"a": "", "b": True}, True)
    assert all(np.asarray(output).shape == () for output in outputs.values())


def test_an_array_of_tuples_comes_by_fields_or_by_rows(load):
    program = load(echo(pairs="(i32, f32)[n]", maybe="f32?[m]"))
    maybe = np.ma.masked_invalid([1, np.nan])
    for pairs in [
        (np.array([1, 3]), [2, 4]),
        [(1, 2), (3, 4)],
        np.array([[1, 2], [3, 4]]),
        np.rec.array([(1, 2), (3, 4)]),
    ]:
        outputs = program(pairs=pairs, maybe=maybe)
        assert (outputs["pairs"].tolist(), outputs["maybe"].tolist()) == ([(1, 2), (3, 4)], [1, None])
    outputs = program(**{"pairs.1": [2], "pairs.0": [1]}, maybe=np.ones(2))
    assert (outputs["pairs"].tolist(), outputs["maybe"].tolist()) == ([(1, 2)], [1, 1])


DAY = date(2024, 2, 29)
MIDNIGHT = pd.Timestamp(DAY, tz="Asia/Tokyo")
INSTANT = datetime(2024, 2, 28, 15, tzinfo=UTC)
KEY = UUID("9f1c2e34-5a6b-4c7d-8e9f-a0b1c2d3e4f5")


@pytest.mark.parametrize(
    ("kind", "given", "expected"),
    [
        ("str?[n]", ["nan", np.nan, pd.NA], ["nan", None, None]),
        ("i32?[n]", [1.0, np.nan], [1, None]),
        ("i32?[n]", pd.Index([1, None], dtype="Int64"), [1, None]),
        ("date?[n]", [DAY, pd.NaT], [DAY, None]),
        ("date?[n]", np.ma.array(np.array([DAY, DAY], "M8[D]"), mask=[False, True]), [DAY, None]),
        ("{s: str?}[n]", pd.DataFrame({"s": [np.nan]}), [{"s": None}]),
        ("{day: date}[n]", pd.DataFrame({"day": [MIDNIGHT]}), [{"day": DAY}]),
        ("date[n]", [MIDNIGHT], [DAY]),
        ("timestamp", datetime(2024, 2, 28, 15), INSTANT),
        ("timestamp?[n]", [MIDNIGHT, INSTANT, pd.NaT], [INSTANT, INSTANT, None]),
        ("timestamp?[n]", np.array(["2024-02-28T15:00:00.000000999", "NaT"], "M8[ns]"), [INSTANT, None]),
        ("timestamp[n]", pd.Series([MIDNIGHT]), [INSTANT]),
        ("timestamp[n]", pd.DatetimeIndex([MIDNIGHT]), [INSTANT]),
        ("i64[n]", np.array([1], "M8[s]"), [1_000_000]),
        ("i64[n]", [time(0, 1)], [60_000_000]),
        ("{sold_at: timestamp}[n]", pd.DataFrame({"Sold (at)": [MIDNIGHT]}), [{"sold_at": INSTANT}]),
        ("{`A.b c`: i8, d_e: i8}[n]", {"A.b c": [1], "D e": [2]}, [{"A.b c": 1, "d_e": 2}]),
        ("{wait: i64}[n]", pd.DataFrame({"wait": np.array([2], "m8[s]")}), [{"wait": 2_000_000}]),
        ("i64?[n]", np.array([2000, "NaT"], "m8[ns]"), [2, None]),
        ("i64[n]", [timedelta(seconds=2), pd.Timedelta(3, "ms")], [2_000_000, 3000]),
        ("str[n]", pa.array([KEY.bytes], pa.uuid()), [str(KEY)]),
        ("str[n]", pa.chunked_array([[KEY.bytes]], pa.uuid()), [str(KEY)]),
        ("i64[n]", [float(2**62)], [2**62]),
        ("f32[n]", [1 + 2**-24], [1.0]),
        ("f64[n]", [10**50], [1e50]),
        ("str[n]", [Enum("Colour", {"RED": "red"}, type=str).RED], ["red"]),
    ],
)
def test_a_value_keeps_its_meaning(load, kind, given, expected):
    assert load(echo(x=kind))(x=given)["x"].tolist() == expected


def test_timestamps_go_to_every_library(load):
    program, rows = load(echo(t="{`Sold at`: timestamp}[n]")), [{"Sold at": INSTANT}]
    table = program(t=rows)["t"]
    assert pa.table(table).schema.types == [pa.timestamp("us", "UTC")]
    assert pa.table(table).to_pylist() == pd.DataFrame.from_arrow(table).to_dict("records") == rows
    assert np.asarray(table["Sold at"]).dtype == np.asarray(table).dtype["Sold at"] == "M8[us]"
    assert program(t=table)["t"].tolist() == program(t=np.asarray(table))["t"].tolist() == rows


def test_a_column_of_nulls_from_polars(load):
    frame = pytest.importorskip("polars").DataFrame({"s": [None]})
    assert load(echo(x="{s: str?}[n]"))(x=frame)["x"].tolist() == [{"s": None}]


def test_an_empty_array_of_strings_keeps_its_shape(load):
    assert load(echo(x="str[h, w]"))(x=np.empty((0, 3), str))["x"].shape == (0, 3)


def test_a_write_to_a_field_is_seen_by_all(build):
    table = gc_run.load(build(TABLE), "cpu")(t=ARROW)["t"]
    np.from_dlpack(table["id"])[0] = 7
    assert table["id"].tolist() == pa.table(table)["id"].to_pylist() == [7, 2, 3]


def test_a_long_table_keeps_its_order(load):
    table = pa.table({"id": np.arange(300_000), "name": (np.arange(300_000) % 1000).astype(str)})
    result = pa.table(load(echo(t="{id: i64, name: str}[n]"))(t=table)["t"])
    assert result.to_pydict() == table.to_pydict()


QUERY = """Graph(
    inputs: { "sales": "{shop: str, amount: i64, note: str}[n]", "wanted": "str[m]", "least": "i64 = 0" },
    nodes: {
        "large": Filter(over: "sales", keep: "|s| s.amount >= least"),
        "chosen": Join(left: "large", right: "wanted", left_key: ".shop", right_key: "|w| w", kind: Semi),
        "totals": GroupBy(over: "chosen", key: ".shop", aggregates: { "total": Sum(".amount") }),
    },
    outputs: ["totals"],
)"""


def test_a_bound_table_serves_calls_with_other_strings(load):
    random = np.random.default_rng(0)
    shops = [f"shop {shop}" for shop in random.integers(0, 3000, 20_000)]
    sales = pd.DataFrame({"shop": shops, "amount": random.integers(0, 100, 20_000), "note": ""})
    query = load(QUERY)
    bound, doubled = query.bind(sales=sales), query.bind(sales=sales.assign(amount=2 * sales.amount))
    assert (list(query.inputs), list(bound.inputs)) == (["sales", "wanted", "least"], ["wanted", "least"])
    for count in [3, 5000, 0, 40]:
        wanted = [f"shop {shop}" for shop in random.integers(0, 3000, count)]
        expected = sales[sales.shop.isin(wanted) & (sales.amount >= 10)].groupby("shop").amount.sum()
        for totals, scale in [(bound(wanted=wanted, least=10), 1), (doubled.bind(wanted=wanted)(least=20), 2)]:
            assert {row["key"]: row["total"] for row in totals["totals"].tolist()} == dict(scale * expected)
    with pytest.raises(gc_run.Error, match="input `sales` is bound"):
        bound(sales=sales, wanted=[])
    assert bound.bind(sales=sales[:0])(wanted=shops)["totals"].shape == (0,)


@pytest.mark.parametrize(
    ("table", "words"),
    [
        (ARROW.drop_columns("day"), "there is no column `day` among"),
        (ARROW.set_column(0, "id", pa.array([1, None, 3])), r"element \[1\], column `id`: the value is null"),
        (ARROW.set_column(0, "id", pa.array(["a", "b", "c"])), "column `id` holds Utf8"),
        (ARROW.set_column(2, "day", pa.array([0] * 3, pa.timestamp("s", "America/Lima"))), "`day`: .* no midnight"),
        ({**ARROW.to_pydict(), "name": ["a", "b", np.inf]}, "inf is not a string"),
        (pa.array([ROWS[0], None]), "a whole row is null"),
        ({**ARROW.to_pydict(), "price": [1, 2, 1.005]}, r"`t.price`.*element \[2\]: 1.005 has more than 2 digits"),
        ({**ARROW.to_pydict(), "id": [1]}, r"field `id` has shape \[1\], but `name` has \[3\]"),
        ({"id": [1]}, "field `name` is missing"),
        ([{"id": 1}], r"element \[0\]: field `name` is missing$"),
    ],
)
def test_a_wrong_table_is_explained(load, table, words):
    with pytest.raises(gc_run.Error, match=words):
        load(TABLE)(t=table)


def test_any_input_may_be_a_path(load, tmp_path):
    (tmp_path / "parts").mkdir()
    pq.write_table(ARROW[:2], tmp_path / "parts/a.parquet")
    pq.write_table(ARROW[2:], tmp_path / "parts/b.parquet")
    np.save(tmp_path / "xs.npy", [1.5, 2])
    program = load(TABLE)
    assert program(t=tmp_path / "parts")["t"].tolist() == ROWS
    bound = program.bind(t=tmp_path / "parts/b.parquet")
    (tmp_path / "parts/b.parquet").unlink()
    assert bound()["t"].tolist() == ROWS[2:]
    assert load(echo(xs="f32[n]"))(xs=tmp_path / "xs.npy")["xs"].tolist() == [1.5, 2]
    with pytest.raises(gc_run.Error, match=r"input `t`.*b\.parquet"):
        program(t=tmp_path / "parts/b.parquet")


def test_a_call_skips_row_groups_by_its_own_scalars_and_by_bound_ones(load, tmp_path):
    below = load("""Graph(
        inputs: { "t": "{x: i8}[n]", "limit": "i8" },
        nodes: { "xs": Filter(over: "t", keep: "|r| r.x < limit") }, outputs: ["xs"],
    )""")
    # The null is an error only if its row group is read.
    path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"x": [1, 2, 30, None]}), path, row_group_size=2)
    assert below(t=path, limit=2)["xs"].tolist() == [{"x": 1}]
    assert below.bind(limit=99).bind(limit=3)(t=path)["xs"].tolist() == [{"x": 1}, {"x": 2}]
    for call in (lambda: below(t=path, limit=99), lambda: below.bind(t=path, limit=2)):
        with pytest.raises(gc_run.Error, match=r"element \[3\], column `x`: the value is null"):
            call()


def test_dtype_is_that_of_the_array_in_numpy(load):
    values = ["1u8", "1 as bf16", "complex(1f32, 2)", "date('2024-01-01')", "'a'", "1 as decimal(2)", "{x: (1, true)}"]
    nodes = ", ".join(f'"v{at}": Value("[{value}]")' for at, value in enumerate(values))
    outputs = ", ".join(f'"v{at}"' for at in range(len(values)))
    program = load(f'Graph(inputs: {{ "m": "sparse f32[r, c]" }}, nodes: {{ {nodes} }}, outputs: [{outputs}, "m"])')
    arrays = program(m={"shape": [1, 1], "entries": [[0, 0, 1]]})
    assert (arrays["v0"].dtype, arrays["m"].dtype) == (np.uint8, np.float32)
    assert all(array.dtype == np.asarray(array).dtype for array in arrays.values())
