"""Holds our answers to DuckDB's, and to the official ones for scale factor 1."""

import json
import math
import re
from collections.abc import Callable
from decimal import Decimal
from pathlib import Path
from typing import Any

# The columns' names, and then the rows. A cell is text, or None, or in DuckDB's answers a float.
Table = list[list[Any]]
NUMBER = re.compile(r"-?\d+(\.\d+)?")


class WrongAnswer(Exception):
    """An answer that differs from the expected one."""


def from_json(text: str) -> Table:
    """The output `answer`, which is a table or one record. A table without rows has no names either."""
    answer = json.loads(text, parse_int=str, parse_float=str)["answer"]
    records = answer if isinstance(answer, list) else [answer]
    return [list(records[0]) if records else [], *(list(record.values()) for record in records)]


def check(answer: Table, expected: Table) -> None:
    """Floats must agree to 12 digits, and all else must be written the same."""

    def agree(got: str | None, want: str | float | None, _: int) -> bool:
        if isinstance(want, float) and got is not None:
            return math.isclose(float(got), want, rel_tol=1e-12)
        return got == want

    if answer[0] and answer[0] != expected[0]:
        raise WrongAnswer(f"the columns are {answer[0]}, but DuckDB's are {expected[0]}")
    _compare(answer[1:], expected[1:], agree, "DuckDB")


def check_official(answer: Table, query: int, source: Path) -> None:
    """`source` is the file of answers in the `tpchgen` crate. They are rounded to cents, and padded with spaces."""

    def agree(got: str, want: str, column: int) -> bool:
        if (query, column) == (11, 0):  # the crate has lost these keys' last two digits
            return got[:-2] == want
        if NUMBER.fullmatch(want):  # the published answer to query 17 is itself 3 cents off
            return abs(Decimal(got) - Decimal(want)) <= Decimal("0.04" if query == 17 else "0.005")
        return got.strip() == want

    text = source.read_text().partition(f'Q{query}_ANSWER: &str = r#"')[2].partition('"#')[0]
    rows = [[cell.strip() for cell in line.split("|")] for line in text.splitlines() if line.strip()]
    _compare(answer[1:], rows[1:], agree, "the official answer")


def _compare(rows: Table, expected: Table, agree: Callable[[Any, Any, int], bool], source: str) -> None:
    if len(rows) != len(expected):
        raise WrongAnswer(f"there are {len(rows)} rows, but {source} has {len(expected)}")
    for number, (got, want) in enumerate(zip(rows, expected, strict=True), 1):
        if len(got) != len(want) or not all(map(agree, got, want, range(len(want)))):
            raise WrongAnswer(f"row {number} is {got}, but {source} has {want}")
