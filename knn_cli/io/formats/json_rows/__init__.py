"""Read JSON and JSON Lines. A row is an object, whose keys name the columns, or an array."""

from collections.abc import Iterable, Iterator

from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.json_rows import detection
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table
lazy from knn_cli.io.formats.json_rows.parsing import parse_document
lazy from knn_cli.io.formats.json_rows.rows import JsonRowReader


def _read_table(source: Source) -> Table:
    if detection.is_json_lines(source, is_streaming=False):
        return JsonRowReader(source, is_streaming=False).read_lines(source.read_lines())
    return _read_document(source, is_streaming=False)


def _read_batches(source: Source) -> Iterator[Table]:
    if detection.is_json_lines(source, is_streaming=True):
        yield from read_line_batches(source, source.text.read_batches())
    else:
        yield _read_document(source, is_streaming=True)


def _read_document(source: Source, is_streaming: bool) -> Table:
    records = parse_document(source.read_lines(), source.name, source.hints)
    return JsonRowReader(source, is_streaming).read_records(records)


def read_line_batches(source: Source, batches: Iterable[LineBatch]) -> Iterator[Table]:
    """Yield a table for each batch of JSON Lines. Before the first valid row, a table has no columns."""
    reader = JsonRowReader(source, is_streaming=True)
    return (reader.read_lines(batch) for batch in batches if batch.text.strip())


FORMAT = FileFormat("JSON", detection.is_json, _read_table, _read_batches)
