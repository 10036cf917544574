"""Detection of the delimiter and the escape character of delimited text."""

import csv
import re
from dataclasses import dataclass
from itertools import islice
from typing import IO, Any

import clevercsv

from tabnova.core.io.header import is_preamble
from tabnova.core.io.options import ReadOptions
from tabnova.core.io.text_file import iter_lines

_DELIMITERS = (",", ";", "\t", "|")
_SINGLE_COLUMN_DELIMITER = "\x1f"  # a control character that does not occur in text
_DELIMITER_ALIASES = {"\\t": "\t", "tab": "\t"}
_SAMPLE_CHARACTERS = 1 << 15
_MIN_SAMPLE_LINES = 4
# Removes NUL, and masks CleverCSV's other candidates for the quote and escape characters: a tie gives no result.
# The mask is a symbol, because without their quotes, the items of ['a', 'b'] resemble fields.
_SAMPLE_FILTER = str.maketrans("'~\\", "^^^", "\0")
_ESCAPE_SAMPLE_LINES = 200
_EXCEL_DECLARATION_PATTERN = re.compile(r"(?i)sep=([^\"\r\n])\s*")
_R_HEADER_PATTERN = re.compile(r'"[^",;\t|]*"( "[^"]*")+\s*')  # `write.table` delimits with spaces by default
_DECIMAL_COMMA_PATTERN = re.compile(r"-?[\d. ]*(,\d+)?\s*")


@dataclass(frozen=True)
class Dialect:
    """The syntax of a delimited file."""

    delimiter: str
    has_quotes: bool = True
    has_backslash_escapes: bool = False  # a quote in a field is written as \" instead of ""

    def create_reader(self, lines: Any, *, strict: bool) -> Any:
        """Return a `csv.reader` of an iterable of lines."""
        return csv.reader(
            map(self._escape_literal_backslashes, lines) if self.has_backslash_escapes else lines,
            delimiter=self.delimiter,
            escapechar="\\" if self.has_backslash_escapes else None,
            quoting=csv.QUOTE_MINIMAL if self.has_quotes else csv.QUOTE_NONE,
            skipinitialspace=self.delimiter != " ",
            strict=strict,
        )

    def _escape_literal_backslashes(self, line: str) -> str:
        """Double the backslashes that escape nothing, as in a Windows path, because `csv` would drop them."""
        escaped_characters = ('"', "\\", self.delimiter)
        return re.sub(r"\\(.?)", lambda match: match[0] if match[1] in escaped_characters else f"\\{match[0]}", line)


def read_sample_lines(text: IO[str], skip_rows: int | None) -> list[str]:
    """Return the first lines, except blank lines and the comments above the header."""
    lines: list[str] = []
    character_count = 0
    for line in filter(str.strip, islice(iter_lines(text), skip_rows or 0, None)):
        if len(lines) == 1 and is_preamble(lines[0]) and not _EXCEL_DECLARATION_PATTERN.fullmatch(lines[0]):
            lines, character_count = [], 0
        lines.append(line)
        character_count += len(line)
        if character_count > _SAMPLE_CHARACTERS and len(lines) >= _MIN_SAMPLE_LINES:
            break
    return lines


def detect_dialect(text: IO[str], sample_lines: list[str], options: ReadOptions) -> Dialect:
    """Return the dialect of `text`. `options` take precedence over detection."""
    if options.separator is None:
        delimiter = _detect_delimiter(sample_lines, starts_with_header=options.skip_rows is not None)
    else:
        delimiter = _DELIMITER_ALIASES.get(options.separator, options.separator)
    if len(delimiter) != 1 or delimiter in '"\r\n':
        raise ValueError(
            f"--separator must be 'tab' or one character other than a quote or line break, but is {delimiter!r}."
        )
    has_quotes = options.quotes is not False
    header_line = sample_lines[0] if sample_lines else ""
    has_escapes = has_quotes and delimiter != "\\" and _has_backslash_escapes(text, delimiter, header_line)
    return Dialect(delimiter, has_quotes, has_escapes)


def _detect_delimiter(lines: list[str], starts_with_header: bool) -> str:
    if not lines:
        return _SINGLE_COLUMN_DELIMITER
    if declaration := _EXCEL_DECLARATION_PATTERN.fullmatch(lines[0]):
        return declaration[1]
    if _R_HEADER_PATTERN.fullmatch(lines[0]):
        return " "
    lines = [line[:_SAMPLE_CHARACTERS].rstrip("\r\n").translate(_SAMPLE_FILTER) + "\n" for line in lines]
    sniffed_dialect = clevercsv.Sniffer().sniff("".join(lines), delimiters=_DELIMITERS)
    delimiter = (sniffed_dialect and sniffed_dialect.delimiter) or _SINGLE_COLUMN_DELIMITER
    first_count, *field_counts = map(len, csv.reader(lines, delimiter=delimiter))
    if first_count > 1:
        return delimiter

    # The first line is either a title, or the header of a single column whose text contains the delimiter.
    is_mostly_split = sum(count > 1 for count in field_counts) > len(field_counts) / 2
    body = "".join(lines[1:])
    is_prose = body.count(f"{delimiter} ") > body.count(delimiter) / 2 and len(set(field_counts)) > 1
    has_only_numbers = all(map(_DECIMAL_COMMA_PATTERN.fullmatch, lines[1:]))
    is_single_column = starts_with_header or not is_mostly_split or is_prose or has_only_numbers
    return _SINGLE_COLUMN_DELIMITER if is_single_column else delimiter


def _has_backslash_escapes(text: IO[str], delimiter: str, header_line: str) -> bool:
    """Return whether more lines with \\" are valid if the backslash escapes the quote, than if it is a character."""
    separator = re.escape(delimiter)
    inner_quote_pattern = re.compile(rf'\\"(?!$|{separator}(?! ))')
    row_delimiter_count = max(header_line.count(delimiter), 1)
    lines = (line.rstrip("\r\n") for line in iter_lines(text) if '\\"' in line)
    # A short line whose quote could end a multiline field is no evidence.
    lines = (line for line in lines if inner_quote_pattern.search(line) or line.count(delimiter) >= row_delimiter_count)
    sample_lines = list(islice(lines, _ESCAPE_SAMPLE_LINES))

    def count_valid_lines(field_pattern: str) -> tuple[int, int]:
        """Return the number of valid records, and of valid first or last lines of a multiline record."""
        is_valid = re.compile(f"(?:{field_pattern})(?:{separator}(?:{field_pattern}))*+").fullmatch
        return (
            sum(bool(is_valid(line)) for line in sample_lines),
            sum(any(map(is_valid, (f'{line}"', f'"{line}', f'"{line}"'))) for line in sample_lines),
        )

    padding = "" if delimiter == " " else " *"
    escaped_counts = count_valid_lines(rf'{padding}"(?:[^"\\]|\\.)*+"|(?:[^"\\{separator}]|\\.)*+')
    return escaped_counts > count_valid_lines(rf'{padding}"(?:[^"]|"")*+"|[^"{separator}]*+')
