"""The dialect of a delimited text, and the sample of lines from which it is detected."""

import re
from dataclasses import dataclass

SEPARATORS = "\t;,|"
NO_SEPARATOR = "\x1f"  # the separator of a text with one column
SAMPLE_LINES = 100
SAMPLE_BYTES = 1 << 16
MAX_SAMPLE_LINES = 20_000

type NumberedLine = tuple[int, str]  # (line_number, text)


@dataclass(frozen=True)
class Dialect:
    separator: str
    column_count: int
    first_line: int  # the table's first line, below any titles
    title_lines: tuple[int, ...] = ()
    names: tuple[str, ...] | None = None  # from an R header, which has no name for the first column


def sample_lines(text: bytes, first_line: int = 1) -> list[NumberedLine]:
    """Return the first lines of `text`, except those with only whitespace, separators and empty quotes."""
    lines: list[NumberedLine] = []
    line_number = first_line
    previous_start = 0
    byte_count = 0
    quote_count = 0
    for match in re.finditer(rb"[^\s,;|][^\n]*", text):
        if match[0].startswith(b'""') and re.fullmatch(rb'(?:""[\s,;|]++)*+(?:"")?', match[0]):
            continue
        line_start = text.rfind(b"\n", previous_start, match.start()) + 1
        line_number += text.count(b"\n", previous_start, line_start)
        previous_start = line_start
        lines.append((line_number, text[line_start : match.end()].decode()))
        byte_count += match.end() - line_start
        quote_count += text.count(b'"', line_start, match.end())
        if quote_count % 2 and byte_count < 16 * SAMPLE_BYTES and len(lines) < 20 * SAMPLE_LINES:
            continue  # The sample should not end inside a quoted cell.
        is_full = len(lines) >= SAMPLE_LINES or (len(lines) > 4 and byte_count > SAMPLE_BYTES)
        # The sample extends past comments, so that a long preamble does not hide the table.
        if is_full and (len(lines) > MAX_SAMPLE_LINES or not any(line.startswith("#") for _, line in lines[-5:])):
            break
    return lines
