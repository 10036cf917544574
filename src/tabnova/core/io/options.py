"""Options for reading a table file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReadOptions:
    """Overrides for the readers. An option that is None is detected from the file."""

    encoding: str | None = None
    separator: str | None = None  # the field delimiter: one character, or "tab"
    decimal: str | None = None  # "." or ","
    skip_rows: int | None = None  # the number of lines above the header
    quotes: bool | None = None  # if False, quotes are ordinary text; if True, a pair of quotes is never stray
    sheet: str | None = None
    # If set, the column limit is checked before the rows are read, and this many columns do not count toward it.
    non_feature_count: int | None = None
