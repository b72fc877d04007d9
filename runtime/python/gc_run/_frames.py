"""Prepares a pandas or Polars frame for its conversion to an input through Arrow."""

from typing import Any


def declared_columns(frame: Any, fields: list[str]) -> Any:
    """Drops the undeclared columns, which Arrow might refuse, and repairs what the conversion would lose."""
    library = type(frame).__module__.partition(".")[0]
    if library not in ("pandas", "polars"):
        return frame
    wanted = {field.lower() for field in fields}

    def field_of(name: object) -> str:
        return str(name).strip().lower().partition(".")[0]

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
    frame = frame.iloc[:, places].reset_index(drop=True)
    # pandas reads a column with no values as floats.
    for place in range(len(places)):
        if frame.dtypes.iloc[place] == "float64" and frame.iloc[:, place].isna().all():
            frame.isetitem(place, [None] * len(frame))
    return frame
