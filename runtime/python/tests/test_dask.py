"""Streams on a cluster of worker processes give what one whole run gives."""

import gzip
import os
import pickle
import signal
import tracemalloc
from datetime import date
from decimal import Decimal

import dask
import dask.array
import dask.dataframe
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conftest import ROOT
from distributed import Client, LocalCluster

import gc_run
import gc_run.dask
from graphs import DOUBLE, echo

Q1 = (ROOT / "graphs/tpch/q01.ron").read_text()

# Composes the maps y -> a y + b, whose order matters.
COMPOSE = """Graph(
    inputs: { "xs": "u64[n]" },
    nodes: {
        "maps": Map(over: "xs", f: "|x; i| (2 * x + 1, x + i as u64)"),
        "all": Fold(over: "maps", f: "|p, q| (p.0 * q.0, p.1 * q.0 + q.1)", init: "(3, 5)"),
    },
    outputs: ["all"],
)"""

RUNNING = """Graph(
    inputs: { "xs": "i64[n]", "weights": "i64[n]", "table": "i64[m]" },
    nodes: {
        "terms": Map(over: ["xs", "weights"], f: "|x, w| table[x] * w"),
        "running": Scan(over: "terms", f: "+"),
        "count": Value("n"),
    },
    outputs: ["running", "count"],
)"""

# Uneven, with one row and with none.
ENDS = [0, 700, 701, 701, *range(1000, 12_001, 1000)]
PARTS = list(map(slice, ENDS, ENDS[1:]))
XS = np.random.default_rng(0).integers(0, 1 << 63, ENDS[-1], np.uint64)


@pytest.fixture(scope="module", autouse=True)
def client():
    cluster = LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)
    with cluster, Client(cluster) as client:
        yield client


@pytest.fixture
def both(build, device):
    """The artifact on the cluster, and in this process."""

    def load(graph, streamed):
        folder = build(graph, "--stream", streamed)
        return gc_run.dask.load(folder, device, memory="200MB"), gc_run.load(folder, device)

    return load


@pytest.fixture(scope="module")
def lineitem():
    random, rows = np.random.default_rng(1), ENDS[-1]

    def cents(most):
        return pa.array([Decimal(int(n)) / 100 for n in random.integers(0, most, rows)], pa.decimal128(15, 2))

    days = random.integers(date(1992, 1, 1).toordinal(), date(1998, 12, 1).toordinal(), rows)
    money = {"l_quantity": 5000, "l_extendedprice": 10**7, "l_discount": 11, "l_tax": 9}
    return pa.table(
        {name: cents(most) for name, most in money.items()}
        | {"l_returnflag": random.choice(list("ANR"), rows), "l_linestatus": random.choice(list("FO"), rows)}
        | {"l_shipdate": list(map(date.fromordinal, days))}
    )


def lists(outputs):
    return {name: output.tolist() for name, output in outputs.items()}


def test_the_first_query_over_files_and_over_a_dataframe(both, lineitem, tmp_path):
    spread, whole = both(Q1, "lineitem")
    files = [tmp_path / f"part-{number}.parquet" for number in range(len(PARTS))]
    for file, part in zip(files, PARTS, strict=True):
        pq.write_table(lineitem[part], file)
    expected = lists(whole(lineitem=lineitem, days=400))
    assert len(expected["answer"]) == 6
    assert lists(spread(lineitem=files, days=400)) == expected
    assert lists(spread(lineitem=dask.dataframe.read_parquet(tmp_path), days=400)) == expected


def test_a_fold_keeps_its_order_and_its_indices(both):
    spread, whole = both(COMPOSE, "xs")
    xs = dask.array.from_array(XS, chunks=(tuple(np.diff(ENDS).tolist()),))
    assert lists(spread(xs=xs)) == lists(whole(xs=XS)) != lists(whole(xs=XS[::-1]))


@pytest.mark.parametrize("graph", ["query", "fold"])
def test_a_worker_is_killed_midway(both, client, lineitem, tmp_path, graph):
    graph, name, data = (Q1, "lineitem", lineitem) if graph == "query" else (COMPOSE, "xs", XS)
    spread, whole = both(graph, name)
    parts = [dask.delayed(data.take(np.arange(len(data))[part]), traverse=False) for part in PARTS]
    started = tmp_path / "started"
    started.mkdir()

    def read(part, number):
        (started / str(number)).touch()
        if len(os.listdir(started)) > len(PARTS) // 2 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return part

    before = set(client.run(os.getpid).values())
    outputs = spread(**{name: list(map(dask.delayed(read), parts, range(len(parts))))})
    assert lists(outputs) == lists(whole(**{name: data}))
    client.wait_for_workers(2)
    assert before - set(client.run(os.getpid).values())


def test_a_scan_carries_on_from_one_partition_to_the_next(both):
    spread, _ = both(RUNNING, "xs")
    xs, weights, table = np.arange(1000) % 7, np.arange(1000), np.arange(7) ** 2
    outputs = spread(xs=dask.array.from_array(xs, 300), weights=weights, table=table)
    assert lists(outputs) == {"running": (table[xs] * weights).cumsum().tolist(), "count": 1000}


def test_rows_can_stay_on_the_workers(both):
    spread, _ = both(DOUBLE, "xs")
    parts = spread.delayed(xs=dask.array.ones(10, dtype=np.float32, chunks=4))["ys"]
    sums = [dask.delayed(lambda rows: 0 if rows is None else np.asarray(rows).sum())(part) for part in parts]
    assert dask.compute(*sums)[:3] == (8, 8, 4)
    assert spread(xs=parts)["ys"].tolist() == [4] * 10


def test_partitions_come_in_any_form(both):
    spread, _ = both(DOUBLE, "xs")
    xs = dask.array.arange(6, chunks=4)
    for given in (xs[xs > 2], dask.delayed(np.arange)(3, 6), dask.dataframe.from_dask_array(xs[3:])):
        assert spread(xs=given)["ys"].tolist() == [6, 8, 10]


def sum_of(inputs, term):
    declared, names = ", ".join(f'"{name}": "{kind}"' for name, kind in inputs.items()), '", "'.join(inputs)
    nodes = f'"terms": Map(over: ["{names}"], f: "{term}"), "sum": Fold(over: "terms", f: "+")'
    return f'Graph(inputs: {{ {declared} }}, nodes: {{ {nodes} }}, outputs: ["sum"])'


CHUNK, CHUNKS = 1 << 18, 64
# Graphs that need the shapes of their partitions, and what each gives for ones.
NEED_SHAPES = {
    "rank 2": ({"xs": "i64[n, m]"}, "|x| x", CHUNK * CHUNKS),
    "two inputs": ({"xs": "i64[n]", "ys": "i64[n]"}, "|x, y| x + y", 2 * CHUNK * CHUNKS),
    "a size": ({"xs": "i64[n]"}, "|x| x * n", (CHUNK * CHUNKS) ** 2),
    "an index": ({"xs": "i64[n]"}, "|x; i| x * i", CHUNK * CHUNKS * (CHUNK * CHUNKS - 1) // 2),
}


@pytest.mark.parametrize("form", ["array", "unknown chunks", "delayed", "dataframe"])
@pytest.mark.parametrize("case", NEED_SHAPES)
def test_only_a_few_partitions_are_held_at_once(build, case, form):
    inputs, term, expected = NEED_SHAPES[case]
    spread, made = gc_run.dask.load(build(sum_of(inputs, term), "--stream", "xs"), "cpu"), []
    shape = (CHUNK // 4, 4) if case == "rank 2" else (CHUNK,)

    def ones():
        made.append(1)
        return np.ones(shape, np.int64)

    def given():
        parts = [dask.delayed(ones)() for _ in range(CHUNKS)]
        if form == "dataframe":
            frame = pd.DataFrame if case == "rank 2" else pd.Series
            return dask.dataframe.from_delayed(list(map(dask.delayed(frame), parts)), frame(np.ones(shape, np.int64)))
        declared = shape if form == "array" else (np.nan, *shape[1:])
        arrays = [dask.array.from_delayed(part, declared, np.int64) for part in parts]
        return parts if form == "delayed" else dask.array.concatenate(arrays)

    values = {name: given() for name in inputs}
    with dask.config.set(scheduler="threads", num_workers=2):
        tracemalloc.start()
        total = spread(**values)["sum"]
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    assert total == expected
    assert peak < len(inputs) * 8 * CHUNK * CHUNKS / 4
    assert len(made) == len(inputs) * CHUNKS * (1 if form == "array" else 2)


def test_chunks_that_are_wrong_give_no_wrong_size(both):
    spread, _ = both(sum_of(*NEED_SHAPES["a size"][:2]), "xs")
    xs = dask.array.arange(8, chunks=4).map_blocks(lambda block: block[block > 0])
    with pytest.raises(gc_run.Error, match=r"has shape \[3\], but its array's `chunks`.* gave \[4\]"):
        spread(xs=xs)


def test_a_masked_array_keeps_its_nulls(load):
    xs = dask.array.ma.masked_equal(dask.array.arange(3), 1)
    assert load(echo(xs="i64?[n]"))(xs=xs)["xs"].tolist() == [0, None, 2]


def test_a_plain_input_is_computed_once(load):
    calls = []

    def masked():
        calls.append(1)
        return np.ma.masked_equal(np.arange(3), 1)

    xs = dask.array.from_delayed(dask.delayed(masked)(), (3,), np.int64)
    with dask.config.set(scheduler="synchronous"):
        assert load(echo(xs="i64?[n]"))(xs=xs)["xs"].tolist() == [0, None, 2]
    assert calls == [1]


def test_errors_name_their_cause(both, build):
    spread, _ = both(RUNNING, "xs")
    xs = dask.array.arange(10, chunks=4)
    for inputs, cause in [
        ({"xs": xs, "weights": xs, "table": np.arange(9)}, "node `terms`.*index 9"),
        ({"xs": xs, "weights": xs}, "input `table` is missing"),
        ({"xs": np.arange(10), "weights": xs, "table": [1]}, "input `xs` is streamed"),
        ({"xs": xs, "wieghts": xs}, "no input `wieghts`"),
        ({"xs": xs, "weights": np.arange(9), "table": np.arange(10)}, "`weights` has 9 rows"),
        ({"xs": xs[xs > 0], "weights": xs[xs < 9], "table": [1]}, r"partitions of shapes \[\[3\], \[4\]\]"),
        ({"xs": ["none.npy"], "weights": ["none.npy"], "table": [1]}, "none.npy"),
    ]:
        with pytest.raises(gc_run.Error, match=cause):
            spread(**inputs)
    with pytest.raises(gc_run.Error, match="--stream"):
        gc_run.dask.load(build(DOUBLE))
    for settings in [{"memory": "lots"}, {"memory": -1}, {"device": "tpu"}]:
        with pytest.raises(gc_run.Error, match=str(*settings.values())):
            gc_run.dask.load(build(DOUBLE, "--stream", "xs"), **settings)


def test_outputs_can_be_pickled(load):
    rows = [{"name": "é", "price": None}, {"name": "", "price": Decimal("1.50")}]
    output = load(echo(rows="{name: str, price: decimal(2)?}[n]"))(rows=pa.Table.from_pylist(rows))["rows"]
    assert pickle.loads(pickle.dumps(output)).tolist() == rows


def test_what_a_reader_skips_is_a_warning(build, tmp_path):
    (tmp_path / "t.csv.gz").write_bytes(gzip.compress(b"x,y\n1,2\n,\n3,4\n"))
    program = gc_run.dask.load(build(echo(t="{x: i32}[n]"), "--stream", "t"), "cpu")
    with dask.config.set(scheduler="synchronous"), pytest.warns(UserWarning, match="skipped 1 row"):
        assert program(t=[tmp_path / "t.csv.gz"])["t"].tolist() == [{"x": 1}, {"x": 3}]
