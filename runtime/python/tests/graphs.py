"""The graphs that several files of tests use."""

import numpy as np

DOUBLE = """Graph(
    inputs: { "xs": "f32[n]" }, nodes: { "ys": Map(over: "xs", f: "|x| 2 * x") }, outputs: ["ys"],
)"""

CUBE = """Graph(
    inputs: { "xs": "i32[a, b, c]" }, nodes: { "ys": Map(over: "xs", f: "|x| x + 1") }, outputs: ["ys"],
)"""

GATHER = """Graph(
    inputs: { "xs": "f32[n]", "at": "i64[m]" }, nodes: { "ys": Map(over: "at", f: "|i| xs[i]") }, outputs: ["ys"],
)"""

# The scatter works in place where it can, and two outputs are another name for something else.
COUNT = """Graph(
    inputs: { "bins": "i32[n]", "at": "i32[m]", "rounds": "i64 = 1" },
    nodes: {
        "count": Loop(
            state: { "counts": "bins", "round": "0" },
            while: "round < rounds",
            nodes: { "more": Scatter(over: "at", into: "counts", at: "|at| at", value: "|at| 1", f: "+") },
            next: { "counts": "more", "round": "round + 1" },
        ),
        "again": Value("count.counts"),
    },
    outputs: ["count.counts", "again", "at"],
)"""

SPMV = """Graph(
    inputs: { "a": "sparse f64[rows, cols]", "xs": "f64[cols]" },
    nodes: { "ys": Spmv(matrix: "a", vector: "xs") },
    outputs: ["ys", "a"],
)"""

# A matrix of three dense inputs, which a bound program checks once.
PRODUCT = """Graph(
    inputs: { "offsets": "i64[rows + 1]", "col": "i32[k]", "value": "f32[k]", "xs": "f32[cols]" },
    nodes: {
        "a": Sparse(offsets: "offsets", col: "col", value: "value", cols: "cols"),
        "ys": Spmv(matrix: "a", vector: "xs"),
    },
    outputs: ["ys"],
)"""

# Each way in which a `bool` leaves its input: through a kernel, the host, an atomic, or no code at all.
FLAGS = """Graph(
    inputs: { "flags": "bool[n]", "at": "i64[m]" },
    nodes: {
        "ones": Map(over: "flags", f: "|flag| flag as i32"),
        "count": Fold(over: "ones", f: "+"),
        "kept": Filter(over: "flags", keep: "|flag| flag"),
        "both": Scatter(over: "at", into: "flags", at: "|at| at", value: "|at| true", f: "&&"),
        "named": Map(over: "flags", f: "|flag| (flag, 'flag')"),
        "rounds": Loop(
            state: { "round": "0" }, while: "flags[2] && round < 3", nodes: {}, next: { "round": "round + 1" },
        ),
    },
    outputs: ["flags", "count", "kept", "both", "named", "rounds.round"],
)"""
LOOSE_BYTES = [0, 1, 2, 255, 128, 0, 254, 3] * 1000


def assert_flags(outputs, given):
    """The outputs of `FLAGS` take each of the given bytes but 0 as true, and hold only 0 and 1."""
    flags = [int(byte != 0) for byte in given]
    assert (int(outputs["count"]), int(outputs["round"])) == (sum(flags), 3 * flags[2])
    for output, expected in [("flags", flags), ("both", flags), ("kept", [1] * sum(flags))]:
        assert np.asarray(outputs[output]).view(np.uint8).tolist() == expected, output
    assert np.asarray(outputs["named"]["0"]).view(np.uint8).tolist() == flags


def echo(**inputs):
    """A graph whose outputs are its inputs."""
    declared = ", ".join(f'"{name}": "{kind}"' for name, kind in inputs.items())
    names = ", ".join(f'"{name}"' for name in inputs)
    return f"Graph(inputs: {{ {declared} }}, nodes: {{}}, outputs: [{names}])"
