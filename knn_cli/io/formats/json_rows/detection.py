"""Decide whether a text is JSON, and whether it is JSON Lines or one document.

A decision uses a fixed prefix of the lines, so that it does not depend on how a pipe batches them.
"""

import json
import re
from typing import Any

from knn_cli.io.formats.json_rows.wrappers import is_table_object
from knn_cli.io.source import Source

OBJECT_PATTERN = rb'\{\s*(?:"[^\n]*?"\s*:|\}\s*(?:[\n,\]]|$)|$)'
# Tab-separated text may have JSON in its first column.
START_PATTERN = rb'(?![^\n]*[}\]]\t)(?:(?:\[\s*)?%b|\[\s*\[\s*[-\d"\[]|\[\s*$)' % OBJECT_PATTERN
# The first line opens an object or an array and never closes it.
TRUNCATED_LINE_PATTERN = rb"(?:\{[^\n}]*|\[[^\n\]]*)(?:\n|\Z)"
COMMENTS_PATTERN = rb"\A\s*+(?:(?:#|//|```)[^\n]*+\s*+)*+"  # They are later reported as lines that are not JSON.
COMMA_AFTER_ELEMENT_PATTERN = r'(?m)(?:[}\]]\s*|^".*),\s*$'  # Only a document ends a line with such a comma.
JSON_LINES_SUFFIXES = {".jsonl", ".ndjson"}
MAX_INSPECTED_LINES = 8
MAX_INSPECTED_BYTES = 1 << 16
DECODER = json.JSONDecoder(strict=False)
INVALID_JSON = object()


def is_json(source: Source) -> bool:
    prefix = _strip_comments(source.text.prefix)
    if source.hints.accepts_whole_lines and not source.hints.needs_label:  # A line that starts with # is then a query.
        prefix = source.text.prefix.lstrip()
    if not prefix.startswith((b"[", b"{")):
        return False
    # Only the file name distinguishes an array of labels from a cell that holds a vector.
    if prefix.startswith(b"[") and source.path.suffix.lower() == ".json":
        return True
    if source.options.sep is not None:
        return False
    has_json_lines_suffix = any(suffix.lower() in JSON_LINES_SUFFIXES for suffix in source.path.suffixes)
    if has_json_lines_suffix or re.match(START_PATTERN, prefix[:MAX_INSPECTED_BYTES]):
        return True
    if source.hints.accepts_whole_lines:
        return prefix.startswith(b"{") and re.match(TRUNCATED_LINE_PATTERN, prefix) is not None
    first_value = _decode_line(prefix.partition(b"\n")[0])
    if isinstance(first_value, list):  # For a model of one vector, the line is a cell.
        return len(first_value) == 1 or 1 not in source.hints.column_maps
    return bool(source.hints.column_names) and re.match(TRUNCATED_LINE_PATTERN, prefix) is not None


def is_json_lines(source: Source, is_streaming: bool) -> bool:
    """Return True for JSON Lines. This blocks for more lines only if the first is ambiguous."""

    def classify_prefix(text: bytes, is_complete: bool) -> bool | None:
        *lines, last_line = _strip_comments(text).split(b"\n", 4 * MAX_INSPECTED_LINES)
        if is_complete:
            lines.append(last_line.partition(b"\n")[0])
        return _classify_lines([line for line in lines if line.strip()], source, is_streaming)

    prefix = source.text.peek(lambda text: classify_prefix(text, is_complete=False) is not None)
    return bool(classify_prefix(prefix, is_complete=True))


def _strip_comments(text: bytes) -> bytes:
    """Return `text` without its leading comments and whitespace."""
    return re.sub(COMMENTS_PATTERN, b"", text, count=1)  # Without `count`, `re` retries at every offset.


def _classify_lines(lines: list[bytes], source: Source, is_streaming: bool) -> bool | None:
    """Return True for JSON Lines, False for a document, and None if it is a document unless more lines follow."""
    if not lines:
        return None
    is_json_file = source.path.suffix.lower() == ".json"
    first_value = _decode_line(lines[0])
    if isinstance(first_value, dict):
        return True if len(lines) > 1 or not is_table_object(first_value, source.hints) else None
    if isinstance(first_value, list):
        is_nested = bool(first_value) and all(isinstance(item, list | dict | None) for item in first_value)
        is_document = is_json_file or (is_nested and any(first_value))
        return True if len(lines) > 1 or not is_document else None
    # A stream's client may wait for the response to a truncated line, and documents rarely break a line there.
    breaks_like_document = lines[0].rstrip().endswith((b"{", b"[", b",", b"}", b"]"))
    if lines[0].count(b"}") > lines[0].count(b"{"):  # No document starts with a surplus brace.
        breaks_like_document = False
    if is_streaming and source.options.skip_bad_rows and not is_json_file and not breaks_like_document:
        return True
    return _classify_incomplete_start(lines)


def _classify_incomplete_start(lines: list[bytes]) -> bool | None:
    """Distinguish a multi-line document from JSON Lines with an invalid first line. Returns as `_classify_lines`."""
    if len(lines) > 1 and lines[1][:1].isspace():
        return False
    starts_object = lines[0].startswith(b"{") and not lines[0].rstrip().endswith(b"[")
    if starts_object and len(lines) > 1 and isinstance(_decode_line(lines[1]), dict):
        return True
    for line_count in range(1, min(len(lines), MAX_INSPECTED_LINES) + 1):
        text = b"\n".join(lines[:line_count]).decode(errors="ignore").rstrip()
        try:
            DECODER.raw_decode(text)
        except json.JSONDecodeError as error:
            if error.pos < len(text):
                # A syntax error in an array of rows is reported for the document, with its own line.
                starts_rows = re.match(r"\[\s*[\[{]|\[\s*\n", text) is not None
                return not (starts_rows and re.search(COMMA_AFTER_ELEMENT_PATTERN, text))
        except ValueError, RecursionError:
            return True if len(lines) > 1 else None
        else:
            return False
    return False if len(lines) >= MAX_INSPECTED_LINES else None


def _decode_line(line: bytes) -> Any:
    """Return the line's JSON value, or INVALID_JSON."""
    try:
        return DECODER.decode(line.decode(errors="ignore"))
    except ValueError, RecursionError:
        return INVALID_JSON
