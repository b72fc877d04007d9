"""`gc_run.compile`, with the compiler that `$GC` names."""

import os
import shutil
from pathlib import Path

import pytest

import gc_run

pytestmark = pytest.mark.skipif("GC" not in os.environ, reason="there is no compiler")

SCALED = """Graph(use: ["scale.ron"], inputs: { "xs": "i64[n]" },
    nodes: { "ys": Map(over: "xs", f: "scale") }, outputs: ["ys"])"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GC", os.path.abspath(os.environ["GC"]))
    monkeypatch.setenv("GC_CACHE", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)
    scale_by(2)
    return tmp_path / "cache"


def scale_by(factor):
    Path("scale.ron").write_text(f'Graph(functions: {{ "scale": "|x| {factor} * x" }})')


def scaled(source, device="cpu"):
    return gc_run.compile(source, device)(xs=[1, 2])["ys"].tolist()


def test_text_and_files_are_cached_by_all_that_they_use(cache, device):
    Path("-scaled.ron").write_text(SCALED)
    assert scaled(SCALED, device) == [2, 4]
    (plan,) = cache.glob("*/plan.ron")
    built = plan.stat().st_mtime_ns
    assert scaled("-scaled.ron", device) == scaled(Path("-scaled.ron"), device) == [2, 4]
    assert (list(cache.glob("*/plan.ron")), plan.stat().st_mtime_ns) == ([plan], built)

    plan.write_text(plan.read_text()[:200])
    assert scaled(SCALED, device) == [2, 4]
    scale_by(3)
    assert scaled(SCALED, device) == [3, 6]


def test_a_query_takes_its_types_from_files_or_declarations(device):
    Path("menu.csv").write_text("item,price\ntea,3\ncake,4\n")
    query = "/* loud */ SELECT upper(item) || '!' AS item FROM menu WHERE price < $most"
    Path("query.sql").write_text(query)
    declared = f"CREATE TABLE menu (item TEXT, price INT); {query}"
    for source, inputs in [(query, "."), ("query.sql", {"menu": "menu.csv"}), (declared, None)]:
        program = gc_run.compile(source, device, inputs=inputs)
        assert program(menu=Path("menu.csv"), most=4)["answer"].tolist() == [{"item": "TEA!"}]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (SCALED.replace('over: "xs"', 'over: "xz"'), r"(?s)^error: unknown name `xz`\n --> <stdin>:2:.*did you mean"),
        ("SELECT nothing", r"(?s)^error: .*nothing.*query.sql:1:8"),
        ("missing.ron", "cannot read `missing.ron`"),
    ],
)
def test_errors_are_those_of_gc(source, message):
    with pytest.raises(gc_run.Error, match=message):
        gc_run.compile(source)


def test_what_is_missing_is_named(monkeypatch, has_gpu):
    assert shutil.which("cc")
    monkeypatch.setenv("PATH", "")
    with pytest.raises(gc_run.Error, match="`cc`"):
        gc_run.compile(SCALED, "cpu")
    if has_gpu:
        assert scaled(SCALED, "auto") == [2, 4]
    monkeypatch.delenv("GC")
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    with pytest.raises(gc_run.Error, match="gc-compiler"):
        gc_run.compile(SCALED)
