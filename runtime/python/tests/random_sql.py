"""Draws small tables with nulls, and queries over them whose answers SQL leaves no freedom in."""

import random
from collections.abc import Callable
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

# The types of the columns, by the first letters of their names.
TYPES = {"i": "INTEGER", "n": "DECIMAL(6, 2)", "f": "DOUBLE PRECISION", "s": "TEXT", "d": "DATE", "b": "BOOLEAN"}
COLUMNS = ["id", "i1", "i2", "n1", "f1", "s1", "d1", "b1"]
TABLES = {"t": 14, "u": 9, "v": 4, "empty": 0}
WORDS = ["", "a", "ab", "b_", " a ", "Ab%", "éa", "it's"]

# `{i}` stands for an integer, and so on.
TEMPLATES = {
    "i": [
        *(
            "({i} + {i})",
            "({i} - {i})",
            "({i} * ({i} % 5))",
            "({i} / nullif({i}, 0))",
            "({i} % 3)",
            "(- {i})",
            "abs({i})",
        ),
        *("CAST({n} AS INTEGER)", "CAST({b} AS INTEGER)", "length({s})", "({d} - {d})", "position({s} IN {s})"),
        *("extract(month FROM {d})", "extract(dow FROM {d})", "extract(week FROM {d})", "extract(doy FROM {d})"),
    ],
    "n": [
        *("({n} + {n})", "({n} - {i})", "({n} * ({i} % 4))", "(- {n})", "round({n}, 1)", "floor({n})", "ceil({n})"),
        *("CAST({i} AS DECIMAL(12, 1))", "CAST({n} AS DECIMAL(12, 1))", "abs({n})"),
    ],
    "f": ["({f} + {f})", "({f} * 2)", "({f} / 4)", "CAST({i} AS DOUBLE PRECISION)", "round({f})", "floor({f})"],
    "s": [
        *(
            "substring({s} FROM 2)",
            "substring({s} FROM 1 FOR CAST(abs({i}) AS INTEGER))",
            "trim({s})",
            "ltrim({s}, 'a ')",
        ),
        *("rtrim({s})", "left({s}, CAST({i} AS INTEGER))", "right({s}, CAST({i} AS INTEGER))"),
        *("upper({s})", "lower({s})", "({s} || {s})", "concat({s}, {i}, {d})"),
        *("CAST({i} AS TEXT)", "CAST({d} AS TEXT)", "CAST({b} AS TEXT)", "CAST(CAST({n} AS DECIMAL(12, 2)) AS TEXT)"),
    ],
    "d": [
        *("({d} + CAST({i} AS INTEGER))", "CAST({d} + INTERVAL '1' MONTH AS DATE)"),
        *("CAST({d} - INTERVAL '36 hours' AS DATE)", "CAST(date_trunc('quarter', {d}) AS DATE)"),
    ],
    "b": [
        *("({x} = {x})", "({x} <> {x})", "({x} < {x})", "({x} >= {x})", "({i} = {i})", "({i} < {n})", "({f} > {i})"),
        *("({b} AND {b})", "({b} OR {b})", "(NOT {b})", "({x} IS NULL)", "({b} IS NOT TRUE)", "({i} IN (1, 2, 5))"),
        *("({x} IS DISTINCT FROM {x})", "({x} BETWEEN {x} AND {x})", "({x} NOT IN ({x}, {x}))", "({s} LIKE 'a%')"),
        *("({s} LIKE {s})", "({s} NOT LIKE '%!_' ESCAPE '!')", "starts_with({s}, {s})", "({s} ILIKE 'aB%')"),
    ],
}
OF_ANY_TYPE = [
    *("CASE WHEN {b} THEN {t} ELSE {t} END", "CASE {x} WHEN {x} THEN {t} WHEN {x} THEN {t} END"),
    *("coalesce({t}, {t})", "nullif({t}, {t})", "greatest({t}, {t})", "least({t}, {t}, {t})"),
]
AGGREGATES = {
    "i": ["count(*)", "count({x})", "count(DISTINCT {x})", "sum({i})", "sum(DISTINCT {i})"],
    "n": ["sum({n})"],
    "f": ["sum({f})"],
    "b": ["bool_and({b})", "bool_or({b})"],
}
# These may differ in their last digits, so they are only ever selected.
INEXACT = [
    *("avg({i})", "avg({n})", "stddev_samp({f})", "var_pop({i})", "median({f})", "avg(DISTINCT {f})"),
    "percentile_cont(0.3) WITHIN GROUP (ORDER BY {f})",
]
FRAME_ENDS = ["UNBOUNDED PRECEDING", "2 PRECEDING", "1 PRECEDING", "CURRENT ROW", "1 FOLLOWING", "UNBOUNDED FOLLOWING"]

# The columns that an expression may name, each with the letter of its type.
Scope = list[tuple[str, str]]


def value(draw: random.Random, kind: str) -> Any:
    values: dict[str, Callable[[], Any]] = {
        "i": lambda: draw.randint(-3, 6),
        "n": lambda: Decimal(draw.randint(-8, 12) * 25) / 100,
        "f": lambda: draw.randint(-6, 10) / 4,
        "s": lambda: draw.choice(WORDS),
        "d": lambda: date(2023, 12, 25) + timedelta(draw.randint(0, 9) * 12),
        "b": lambda: draw.random() < 0.5,
    }
    return values[kind]()


def rows(draw: random.Random, count: int) -> list[list[Any]]:
    return [
        [row, *(None if draw.random() < 0.2 else value(draw, name[0]) for name in COLUMNS[1:])] for row in range(count)
    ]


def definition(table: str) -> str:
    columns = [f"{name} {TYPES[name[0]]}{' NOT NULL' * (name == 'id')}" for name in COLUMNS]
    return f"CREATE TABLE {table} ({', '.join(columns)});"


class Generator:
    def __init__(self, seed: int) -> None:
        self.draw = random.Random(seed)
        self.aliases = 0

    def chance(self, share: float) -> bool:
        return self.draw.random() < share

    def kind(self) -> str:
        return self.draw.choice("iiiinfsdb")

    def fill(self, template: str, kind: str, scope: Scope, depth: int) -> str:
        letters, parts = {"t": kind, "x": self.kind()}, template.split("{")
        holes = (self.expression(letters.get(part[0], part[0]), scope, depth) + part[2:] for part in parts[1:])
        return parts[0] + "".join(holes)

    def literal(self, kind: str) -> str:
        if self.chance(0.1):
            return f"CAST(NULL AS {TYPES[kind]})"
        text = str(value(self.draw, kind)).replace("'", "''")
        return f"({text})" if kind in "ib" else f"CAST('{text}' AS {TYPES[kind]})"

    def expression(self, kind: str, scope: Scope, depth: int) -> str:
        columns = [name for name, own in scope if own == kind]
        if depth <= 0 or self.chance(0.2):
            return self.draw.choice(columns) if columns and self.chance(0.85) else self.literal(kind)
        if depth > 1 and self.chance(0.35 if kind == "b" else 0.1):
            return self.subquery(kind, scope, depth - 1)
        return self.fill(self.draw.choice(OF_ANY_TYPE if self.chance(0.2) else TEMPLATES[kind]), kind, scope, depth - 1)

    def subquery(self, kind: str, scope: Scope, depth: int) -> str:
        if kind == "b":
            item = self.kind()
            test = self.draw.choice(["EXISTS", "NOT EXISTS", "{t} IN", "{t} NOT IN", "{t} < ANY", "{t} >= ALL"])
            return f"({self.fill(test, item, scope, 0)} ({self.query([item], scope, depth)}))"
        if self.chance(0.3):
            return f"({self.query([kind], scope, depth - 1)} ORDER BY 1 DESC LIMIT 1)"
        source, own = self.source(scope, depth - 1)
        return f"(SELECT {self.aggregate(kind, own)} FROM {source}{self.where(own + scope, depth)})"

    def aggregate(self, kind: str, scope: Scope) -> str:
        text = self.fill(self.draw.choice([*AGGREGATES.get(kind, []), "min({t})", "max({t})"]), kind, scope, 1)
        return text + (f" FILTER (WHERE {self.expression('b', scope, 1)})" if self.chance(0.15) else "")

    def where(self, scope: Scope, depth: int) -> str:
        conditions = [self.expression("b", scope, depth) for _ in range(self.draw.choice([0, 1, 1, 1, 2]))]
        return f" WHERE {' AND '.join(conditions)}" if conditions else ""

    def table(self, outer: Scope, depth: int) -> tuple[str, Scope]:
        self.aliases += 1
        alias = f"r{self.aliases}"
        if depth > 0 and self.chance(0.25):
            kinds = ["i", self.kind(), self.kind()]
            limit = f" ORDER BY 1, 2 DESC, 3 LIMIT 5 OFFSET {self.draw.randint(0, 2)}" if self.chance(0.2) else ""
            text = f"({self.query(kinds, outer, depth - 1)}{limit}) AS {alias}"
            return text, [(f"{alias}.c{at}", kind) for at, kind in enumerate(kinds)]
        name = self.draw.choices(list(TABLES), [8, 8, 4, 1])[0]
        return f"{name} AS {alias}", [(f"{alias}.{column}", column[0]) for column in COLUMNS]

    def source(self, outer: Scope, depth: int) -> tuple[str, Scope]:
        text, scope = self.table(outer, depth)
        for _ in range(self.draw.choice([0, 0, 1, 1, 2]) if depth > 0 else 0):
            right, own = self.table([], depth)
            conditions = [f"{self.expression('i', scope, 0)} = {self.expression('i', own, 0)}"] * self.chance(0.8)
            conditions += [self.expression("b", scope + own, 1)] * (not conditions or self.chance(0.3))
            kind = self.draw.choice(["INNER", "INNER", "LEFT", "RIGHT", "FULL"][: 3 if outer else 5])
            text, scope = f"{text} {kind} JOIN {right} ON {' AND '.join(conditions)}", scope + own
        return text, scope

    def window(self, kind: str, scope: Scope) -> str:
        partition = f"PARTITION BY {self.draw.choice(scope)[0]} " * self.chance(0.7)
        key = self.draw.choice([name for name, own in scope if own in "in"])
        order = f"ORDER BY {key}{self.draw.choice(['', ' DESC', ' NULLS FIRST', ' DESC NULLS LAST'])}"
        unit = self.draw.choice(["ROWS", "ROWS", "RANGE", "GROUPS"])
        # Rows that tie in this order are equal, so it does not matter which gets which value.
        order += "".join(f", {name}" for name, _ in scope) * (unit == "ROWS")
        start, end = sorted([self.draw.randint(0, 4), self.draw.randint(1, 5)])
        frame = f" {unit} BETWEEN {FRAME_ENDS[start]} AND {FRAME_ENDS[end]}" * self.chance(0.7)
        calls = ["min({t})", "max({t})", *(call for call in AGGREGATES.get(kind, []) if "DISTINCT" not in call)]
        calls += ["rank()", "dense_rank()"] * (kind == "i")
        if unit == "ROWS":
            calls += ["lag({t})", "lead({t}, 2, {t})", "first_value({t})", "last_value({t})", "nth_value({t}, 2)"]
            calls += ["row_number()", "ntile(3)"] * (kind == "i")
        return f"{self.fill(self.draw.choice(calls), kind, scope, 1)} OVER ({partition}{order}{frame})"

    def select(self, kinds: list[str], outer: Scope, depth: int) -> str:
        source, scope = self.source(outer, depth)
        clauses = f"FROM {source}{self.where(scope + outer, depth)}"
        if self.chance(0.3) or "~" in kinds:
            keys = self.draw.sample(scope, self.draw.randint(0, 2))
            items = [
                self.fill(self.draw.choice(INEXACT), kind, scope, 1)
                if kind == "~"
                else self.aggregate(kind, scope)
                if at == len(kinds) - 1 or self.chance(0.6)
                else self.expression(kind, keys, 1)
                for at, kind in enumerate(kinds)
            ]
            grouping = self.draw.choice(["{}", "{}", "ROLLUP ({})", "CUBE ({})"][: 2 if outer else 4])
            clauses += f" GROUP BY {grouping.format(', '.join(name for name, _ in keys))}" * bool(keys)
            clauses += f" HAVING {self.aggregate('i', scope)} > 1" * self.chance(0.2)
        elif self.chance(0.3):
            items = [
                self.window(kind, scope) if self.chance(0.7) else self.expression(kind, scope, 0) for kind in kinds
            ]
        else:
            items = [self.expression(kind, scope + outer, depth) for kind in kinds]
        distinct = "DISTINCT " * (self.chance(0.15) and "~" not in kinds)
        return f"SELECT {distinct}{', '.join(f'{item} AS c{at}' for at, item in enumerate(items))} {clauses}"

    def query(self, kinds: list[str], outer: Scope, depth: int) -> str:
        text = self.select(kinds, outer, depth)
        if depth > 0 and "~" not in kinds and self.chance(0.15):
            operation = self.draw.choice(["UNION", "INTERSECT", "EXCEPT"]) + " ALL" * self.chance(0.5)
            text += f" {operation} {self.select(kinds, outer, depth - 1)}"
        return text

    def statement(self) -> str:
        """Its order is total, but for rows that are equal."""
        kinds = [self.kind() for _ in range(self.draw.randint(1, 4))]
        order = ", ".join(f"{at + 1}{self.draw.choice(['', ' DESC', ' NULLS FIRST'])}" for at in range(len(kinds)))
        if self.chance(0.12):
            return self.query([*kinds, "~"], [], 2) + f" ORDER BY {order}, {len(kinds) + 1}"
        return f"{self.query(kinds, [], 2)} ORDER BY {order}"
