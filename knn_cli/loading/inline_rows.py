"""Parse queries that are given with `--row`, or entered at the interactive prompts."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from knn_cli.errors import DataError, RowError, UsageError
from knn_cli.io import arrow
from knn_cli.io.decoding import LineBatch
from knn_cli.io.formats.delimited import read_delimited
from knn_cli.io.schema_hints import normalize_name
from knn_cli.io.table import Table
from knn_cli.loading.encoding import EncodedTable, encode_table
from knn_cli.loading.invalid_rows import SkippableProblem
from knn_cli.loading.queries import QueryBatch, QueryReader
from knn_cli.loading.steps import read_rows
from knn_cli.messages import Message, Option, quote
from knn_cli.schema.columns.selectors import attach_titles, get_titles, resolve_titles
from knn_cli.schema.features.base import Feature
from knn_cli.schema.schema import Schema

ROW_OPTION = Option("row")


def read_inline_rows(row_texts: Sequence[str], reader: QueryReader) -> Iterator[QueryBatch]:
    """Yield a batch for each `--row`.

    A text is `1,2,3`, with any separator that a file may have, or `name=value,...`, which may omit features.
    """
    for row_number, text in enumerate(row_texts, 1):
        omitted_features = find_omitted_features(text, reader.schema)
        omitted_names = frozenset(feature.name for feature in omitted_features)
        try:
            raw_table, schema = _parse_row(text, get_row_source(row_number, len(row_texts)), reader, omitted_features)
            matcher = replace(reader.matcher, schema=schema)
            for batch in reader.read_tables([read_rows(raw_table).data], matcher, omitted_names):
                yield replace(batch, dataset=replace(batch.dataset, omitted_features=omitted_names))
        except RowError as error:
            problem = _describe_inline_problem(error.problem, text, reader.schema)
            raise RowError(error.source, error.line_number, problem) from None


def align_row_columns(batches: Sequence[QueryBatch], schema: Schema) -> list[QueryBatch]:
    """Return the batches of several `--row` options with the same columns, so that `--keep` can write one table."""
    names_by_key: dict[str, str] = {}
    for batch in batches:
        for name in batch.column_names:
            names_by_key.setdefault(normalize_name(name), name)
    training_titles = get_titles(schema.column_names)
    titles_by_key = {normalize_name(schema.column_names[index]): title for index, title in training_titles.items()}
    titles = {index: titles_by_key[key] for index, key in enumerate(names_by_key) if key in titles_by_key}
    names = attach_titles(tuple(names_by_key.values()), titles)
    aligned_batches = []
    for batch in batches:
        columns_by_key = dict(zip(map(normalize_name, batch.column_names), batch.table.columns))
        empty_column = arrow.from_strings([""] * len(batch.table))
        columns = [columns_by_key.get(key, empty_column) for key in names_by_key]
        table = replace(batch.table, columns=columns, names=names)
        aligned_batches.append(replace(batch, table=table, column_names=names))
    return aligned_batches


def get_row_source(row_number: int, row_count: int) -> str:
    """Return the name of one `--row` in messages."""
    return f"--row {row_number}" if row_count > 1 else "--row"


def find_omitted_features(text: str, schema: Schema) -> list[Feature]:
    """Return the features that a `--row` does not name. There are none if a name is unknown, since it may be a typo."""
    if schema.takes_whole_lines or schema.sparse_columns:
        return []
    row_keys = set(map(normalize_name, _parse_named_values(_quote_vectors(text), schema) or ()))
    column_keys = [normalize_name(name) for name in schema.column_names]
    if not row_keys.issubset(column_keys):
        return []
    omitted_features = [
        feature
        for feature in schema.features
        if row_keys.isdisjoint(column_keys[index] for index in feature.column_indices)
    ]
    return omitted_features if len(omitted_features) < len(schema.features) else []


def encode_prompt_values(reader: QueryReader, values: dict[int, str], features: Sequence[Feature]) -> EncodedTable:
    """Encode one query that has only `features`. `values` has the entered texts, by training column index."""
    column_indices = [index for feature in features for index in feature.column_indices]
    table = read_rows(_create_one_row_table("answer", [values[index] for index in column_indices])).data
    schema = replace(reader.schema, features=tuple(features))
    column_map = {column_index: table_index for table_index, column_index in enumerate(column_indices)}
    transform_context = reader.create_transform_context(table, schema, column_map)
    return encode_table(transform_context, schema, needs_label=False, context=reader.context)


def _parse_row(
    text: str, source: str, reader: QueryReader, omitted_features: Sequence[Feature]
) -> tuple[Table, Schema]:
    """Return a one-row table, and the schema against which its columns are matched."""
    schema = reader.schema
    if schema.takes_whole_lines:
        name, equals_sign, value = text.partition("=")
        is_named = equals_sign and _resolve_key(name, schema) == normalize_name(schema.features[0].name)
        return _create_one_row_table(source, [value if is_named else text]), schema
    if schema.sparse_columns and ":" in text:
        return _create_one_row_table(source, [text], schema.column_names[:1]), schema

    text = _quote_vectors(text)
    if not text.strip(" ,;\t|\r\n") or len(_parse_csv_records(text)) > 1:
        raise UsageError(f"{source} takes one row of values, such as 1,2,3, not {quote(text)}.")
    values_by_name = _parse_named_values(text, schema)
    if values_by_name is not None:
        for feature in omitted_features:
            values_by_name |= {schema.column_names[index]: "" for index in feature.column_indices}
        table = _create_one_row_table(source, list(values_by_name.values()), tuple(values_by_name))
        return table, replace(schema, has_header=True)
    hints = replace(reader.matcher.hints, feature_keys=())  # An inline row is never a header.
    parsed_table = read_delimited(LineBatch(text.encode(errors="replace")), source, None, hints)
    table = _create_one_row_table(source, parsed_table.get_first_rows(1)[0])
    return replace(table, separator=parsed_table.separator), schema


def _describe_inline_problem(problem: Message, text: str, schema: Schema) -> Message:
    """Return a row error's problem without the hint to skip the row, and with any hint that applies to `--row`."""
    if isinstance(problem, SkippableProblem):
        problem = problem.problem
    text_features = _get_text_features(schema)
    if text_features and schema.has_header and "=" not in text:
        return t'{problem} To give only the text, write {ROW_OPTION} "{text_features[0].name}=...".'
    return problem


def _quote_vectors(text: str) -> str:
    """Return `text` with each unquoted vector in quotes, so that its commas do not separate cells."""
    items = r"(?:[-+.\w\s,]|\([-+.\w]+\))*"  # An item may be np.float32(0.7).
    sequence = rf"\[{items}\]|\[\[{items}\]\]|\((?=[-+.\d]|np\.){items}\)|(?:array|tensor)\(\[{items}\][^()]*\)"
    return re.sub(rf'(^|[,;|\s])((?:[^,;|"=\s][^,;|"=]*=)?)({sequence})(?=$|[,;|\s])', r'\1"\2\3"', text)


def _resolve_name(name: str, schema: Schema) -> str:
    """Return the name of the column that `name` is the title of, or else `name`."""
    return resolve_titles([name.strip()], schema.column_names)[0]


def _resolve_key(name: str, schema: Schema) -> str:
    return normalize_name(_resolve_name(name, schema))


def _get_text_features(schema: Schema) -> list[Feature]:
    return [feature for feature in schema.features if feature.accepts_any_cell]


def _split_cells(text: str, schema: Schema) -> list[str]:
    """Split at commas. A free-text value keeps them, up to one followed by a column name or one word, and `=`."""
    text_keys = {normalize_name(feature.name) for feature in _get_text_features(schema)}
    column_keys = set(map(normalize_name, schema.column_names))
    csv_fields = [field for record in _parse_csv_records(text) for field in record]
    fields = csv_fields if '"' in text else text.split(",")
    cells: list[str] = []
    for field in fields:
        name, equals_sign, _ = field.partition("=")
        starts_pair = equals_sign and (_resolve_key(name, schema) in column_keys or len(name.split()) == 1)
        if cells and not starts_pair and _resolve_key(cells[-1].partition("=")[0], schema) in text_keys:
            cells[-1] += f",{field}"
        elif field.strip():
            cells.append(field.lstrip())
    return cells


def _parse_csv_records(text: str) -> list[list[str]]:
    """Return the fields of each record. A line break ends a record, unless it is inside quotes."""
    return list(csv.reader(io.StringIO(text, newline=None), skipinitialspace=True))


def _parse_named_values(text: str, schema: Schema) -> dict[str, str] | None:
    """Return the values of `name=value,...` by column name, or None if `text` does not have that form."""
    split_cells = [cell.partition("=") for cell in _split_cells(text, schema)]
    column_keys = set(map(normalize_name, schema.column_names))
    names = [name for name, equals_sign, _ in split_cells if equals_sign]
    # A category may contain an equals sign, as `<=50K` does, but a number cannot.
    has_only_numbers = all(feature.has_numeric_cells for feature in schema.features)
    if not any(has_only_numbers or _resolve_key(name, schema) in column_keys for name in names):
        return None
    values_by_name: dict[str, str] = {}
    for name, equals_sign, value in split_cells:
        column_name = _resolve_name(name, schema)
        if not equals_sign:
            raise DataError(t"{ROW_OPTION}: {quote(name)} is not name=value.")
        if column_name in values_by_name:
            raise DataError(t"{ROW_OPTION}: {quote(name)} is given twice.")
        values_by_name[column_name] = value
    return values_by_name


def _create_one_row_table(source: str, cells: Sequence[str], names: tuple[str, ...] | None = None) -> Table:
    return Table(source, [arrow.from_strings([cell]) for cell in cells], np.zeros(1, int), "text", names)
