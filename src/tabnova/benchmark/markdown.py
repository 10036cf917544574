"""Formatting of Markdown tables."""

import re
from collections.abc import Iterable, Sequence


def escape_markdown(text: str) -> str:
    """Return `text` on one line, with the characters that would start markup or end a table cell escaped."""
    return re.sub(r"([\\`|<>\[\]&])", r"\\\1", " ".join(text.split()))


def format_table_row(cells: Iterable[str]) -> str:
    """Return one line of a table. The cells are not escaped."""
    return f"| {' | '.join(cells)} |"


def format_table_header(column_names: Sequence[str]) -> str:
    """Return the header line and the delimiter line of a table. The names are not escaped."""
    return f"{format_table_row(column_names)}\n{format_table_row(['---'] * len(column_names))}"


def format_table(column_names: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a table of plain text, with every cell escaped."""
    lines = [format_table_header([escape_markdown(name) for name in column_names])]
    lines += [format_table_row(map(escape_markdown, row)) for row in rows]
    return "\n".join(lines)
