"""Prepares a pandas or Polars frame for its conversion to an input through Arrow."""

import re
from typing import Any


def _words(name: object) -> str:
    """The loosest spelling by which a column matches a field. The native module then picks the closest match."""
    return re.sub(r"[\W_]+", "_", str(name).lower()).strip("_")


def declared_columns(frame: Any, fields: list[tuple[str, bool]]) -> Any:
    """Drops the undeclared columns, which Arrow might refuse, and repairs what the conversion would lose.

    Each field comes with whether it has fields of its own, which may be columns such as `outer.inner`.
    """
    library = type(frame).__module__.partition(".")[0]
    if library not in ("pandas", "polars"):
        return frame
    wanted = {_words(field) for field, _ in fields}
    outer = [_words(field) for field, has_fields in fields if has_fields]

    def field_of(name: object) -> str:
        words = _words(name)
        return words if words in wanted else next((field for field in outer if words.startswith(f"{field}_")), words)

    if library == "pandas":
        # Arrow drops an index whose numbers are a range.
        unmet = wanted - set(map(field_of, frame.columns))
        if levels := [name for name in frame.index.names if name is not None and field_of(name) in unmet]:
            frame = frame.reset_index(levels)
    places = [place for place, name in enumerate(frame.columns) if field_of(name) in wanted]
    if wanted - set(map(field_of, frame.columns)):
        return frame  # A column is missing, and the error should list all that the frame has.
    if library == "polars":
        frame = frame[:, places]
        # Its columns of type `Null` have a buffer that Arrow's rules forbid.
        return frame.to_dicts() if any(str(dtype) == "Null" for dtype in frame.dtypes) else frame
    return frame.iloc[:, places].reset_index(drop=True)
