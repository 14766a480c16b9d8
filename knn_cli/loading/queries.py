"""The streaming driver, which encodes batches of queries with the training schema."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from knn_cli.errors import DataError, RowError, format_list
from knn_cli.io import arrow
from knn_cli.io.options import FileOptions
from knn_cli.io.registry import list_partition_files, read_batches
from knn_cli.io.table import Table, drop_empty_rows
from knn_cli.loading.diagnostics import describe_empty_queries, describe_missing_cells
from knn_cli.loading.encoding import EncodedTable, create_transform_context, encode_table
from knn_cli.loading.invalid_rows import merge_invalid_rows, report_invalid_rows
from knn_cli.loading.query_checks import QueryChecker
from knn_cli.loading.steps import stream_rows
from knn_cli.messages import quote
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.preprocessing.preprocessor import Preprocessor
from knn_cli.schema.alignment import ColumnAlignment, ColumnMatcher
from knn_cli.schema.columns.selectors import attach_titles, get_titles, make_column_names, resolve_titles
from knn_cli.schema.features.base import UNSEEN_CODE, Feature
from knn_cli.schema.features.context import FeatureOptions, TransformContext
from knn_cli.schema.schema import Schema
from knn_cli.utils.arrays import Array
from knn_cli.utils.parallel import ExecutionContext


@dataclass(frozen=True)
class QueryBatch:
    """Consecutive queries. Each gets a line of output, in order, but an empty or invalid one gets no prediction."""

    table: Table
    dataset: Dataset  # the valid queries
    column_names: tuple[str, ...]  # from the table's header, or else from the training file's
    line_numbers: Array  # shape (query_count,)
    table_row_indices: Array  # shape (query_count,); -1 for an empty or malformed row, which `table` does not hold
    valid_mask: Array  # shape (query_count,)
    has_file_columns: bool = True  # False for malformed rows that precede the first valid row and any header

    def __len__(self) -> int:
        return len(self.line_numbers)

    def slice_rows(self, row_slice: slice) -> QueryBatch:
        """Return these queries. `row_slice` needs an explicit start and stop."""
        if row_slice.stop - row_slice.start == len(self):
            return self
        start = int(self.valid_mask[: row_slice.start].sum())
        stop = start + int(self.valid_mask[row_slice].sum())
        return replace(
            self,
            dataset=self.dataset.take(slice(start, stop)),
            line_numbers=self.line_numbers[row_slice],
            table_row_indices=self.table_row_indices[row_slice],
            valid_mask=self.valid_mask[row_slice],
        )


type EncodedBatches = Iterator[tuple[QueryBatch, EncodedTable]]


class QueryReader:
    """Encodes query tables as datasets, and emits each warning on them once."""

    def __init__(
        self,
        schema: Schema,
        preprocessor: Preprocessor,
        file_options: FileOptions,
        titles: tuple[str, ...],
        context: ExecutionContext,
        feature_options: FeatureOptions,
    ) -> None:
        self.file_options = file_options
        self.feature_options = feature_options
        self.context = context
        self.before_batch: Callable[[], None] | None = None  # called once a batch has arrived, before it is encoded
        self._titles = titles
        self._inferred_formats: dict[str, str] = {}  # from the earlier batches of the current file
        self.set_schema(schema, preprocessor)

    def set_schema(self, schema: Schema, preprocessor: Preprocessor) -> None:
        """Encode later batches with this schema. During a file, it must have the columns of the previous one."""
        missing_markers = schema.missing_markers.apply_options(
            self.file_options.missing, self.file_options.not_missing, schema.column_names
        )
        self.schema = replace(schema, missing_markers=missing_markers)
        self.checker = QueryChecker(preprocessor, self._titles, self.context)
        self.matcher = ColumnMatcher(self.schema, needs_label=False, titles=self._titles)

    def create_transform_context(self, table: Table, schema: Schema, column_map: Mapping[int, int]) -> TransformContext:
        return create_transform_context(
            table, schema, column_map, self.file_options.decimal, self.feature_options, self._inferred_formats
        )

    def read_path(self, path: Path) -> Iterator[QueryBatch]:
        """Yield the batches of a file, a stream, or each partition of a directory."""
        for partition_path in list_partition_files(path, self.file_options, self.matcher.hints):
            raw_tables = read_batches(partition_path, self.file_options, self.matcher.hints, path)
            tables = self._select_data_rows(map(_exclude_null_rows, raw_tables))
            is_stream = not partition_path.is_file()
            encoded_batches = self._encode_tables(tables, self.matcher, is_from_file=True, is_stream=is_stream)
            yield from self._check_batches(encoded_batches, is_stream)

    def read_tables(
        self, tables: Iterable[Table], matcher: ColumnMatcher | None = None, omitted_features: Collection[str] = ()
    ) -> Iterator[QueryBatch]:
        """Yield a batch for each result of `read_rows`. The `omitted_features` are blank on purpose, not missing."""
        encoded_batches = self._encode_tables(tables, matcher or self.matcher)
        return self._check_batches(encoded_batches, is_stream=False, omitted_features=omitted_features)

    def _select_data_rows(self, tables: Iterator[Table]) -> Iterator[Table]:
        """Apply the reading steps, from the first table whose columns are those of the file."""
        for table in tables:
            if table.may_have_header and (table.separator or not len(table)):  # It holds no header and no valid row.
                yield table
            else:
                yield from stream_rows(chain([table], tables), self._find_header)

    def _find_header(self, table: Table) -> Table:
        return self.matcher.detect_header(table, self.file_options.header)

    def _check_batches(
        self, encoded_batches: EncodedBatches, is_stream: bool, omitted_features: Collection[str] = ()
    ) -> Iterator[QueryBatch]:
        """Yield the batches of one file, and emit their warnings. The rows before an invalid one precede its error.

        A file is then read to its end, to report all its invalid rows. A stream may have no end.
        """
        skip_bad_rows = self.file_options.skip_bad_rows
        source = ""
        missing_counts: Counter[str] = Counter()
        empty_line_numbers = np.empty(0, np.int64)
        for batch, encoded_table in encoded_batches:
            source = batch.table.source
            invalid_rows = encoded_table.invalid_rows
            if invalid_rows and not skip_bad_rows:
                preceding_count = int(np.searchsorted(batch.line_numbers, invalid_rows.line_numbers[0]))
                yield batch.slice_rows(slice(0, preceding_count))
                if not is_stream:
                    with suppress(RowError):
                        for _, later_table in encoded_batches:
                            invalid_rows = merge_invalid_rows([invalid_rows, later_table.invalid_rows])
            report_invalid_rows([invalid_rows], skip_bad_rows, self.context)
            for name, count in encoded_table.missing_counts.items():
                if name not in omitted_features:
                    missing_counts[name] += count
            empty_line_numbers = np.append(empty_line_numbers, batch.table.empty_lines)
            self.checker.check_table(encoded_table)
            yield batch
        warnings = describe_missing_cells(source, missing_counts) + describe_empty_queries(source, empty_line_numbers)
        for warning in warnings:
            self.context.warn(warning)

    def _encode_tables(
        self, tables: Iterable[Table], matcher: ColumnMatcher, is_from_file: bool = False, is_stream: bool = False
    ) -> EncodedBatches:
        """Match the columns of one file's tables, once, and encode each table."""
        file_alignment = None
        encode_batch = self._encode_in_order if is_stream else self._encode_until_error
        self._inferred_formats = {}
        for table in tables:
            if self.before_batch:
                self.before_batch()
            for warning in table.warnings:
                self.context.warn(warning)
            is_column_count_final = is_from_file and table.separator is not None
            if not table.may_have_header:
                file_alignment = file_alignment or matcher.match_columns(table, is_column_count_final)
                yield from encode_batch(table, file_alignment)
            elif len(table):  # A malformed row must not fix the column order of later rows.
                yield from self._encode_until_error(table, matcher.match_columns(table, is_column_count_final))
            elif len(table.excluded_lines):
                column_count = len(self.schema.column_names)
                empty_table = replace(table, columns=[arrow.from_strings([])] * column_count, names=None)
                identity = ColumnAlignment({index: index for index in range(column_count)}, is_by_name=False)
                yield from self._encode_until_error(empty_table, identity)

    def _encode_in_order(self, table: Table, alignment: ColumnAlignment) -> EncodedBatches:
        """Encode a stream's batch so that a row's decimal mark and date order come only from it and earlier rows.

        The batch is bisected until each row that changes the inferred formats is encoded alone.
        """
        if len(table) <= 1 or not table.separator:
            yield from self._encode_until_error(table, alignment)
            return
        previous_formats = dict(self._inferred_formats)
        with suppress(RowError):
            results = list(self._encode_until_error(table, alignment))
            if self._inferred_formats == previous_formats:
                yield from results
                return
        self._inferred_formats = previous_formats
        for half in table.split_at_line(int(table.line_numbers[len(table) // 2])):
            yield from self._encode_in_order(half, alignment)

    def _encode_until_error(self, table: Table, alignment: ColumnAlignment) -> EncodedBatches:
        """Yield the encoded table, or the rows before an unskippable error such as an ambiguous decimal mark."""
        label = self.schema.label
        try:
            transform_context = self.create_transform_context(table, self.schema, alignment.column_map)
            if not alignment.is_by_name and label and label.column_indices[0] in alignment.column_map:
                self._reject_unknown_labels(transform_context, label)
            encoded_table = encode_table(transform_context, self.schema, needs_label=False, context=self.context)
        except RowError as error:
            first_line_number = np.append(table.line_numbers, table.excluded_lines).min(initial=error.line_number)
            if error.line_number > first_line_number:
                preceding_rows, _ = table.split_at_line(error.line_number)
                yield from self._encode_until_error(preceding_rows, alignment)
            raise
        yield _create_batch(table, encoded_table, self._get_column_names(table, alignment)), encoded_table

    def _reject_unknown_labels(self, transform_context: TransformContext, label: Feature) -> None:
        """Mark rows with an unknown label as invalid: only a known one confirms a positional column match."""
        codes = label.parse_values(transform_context)
        transform_context.warnings.clear()
        if not label.categories:
            return
        row_indices = np.flatnonzero(codes == UNSEEN_CODE)
        if len(row_indices):
            cell = transform_context.cells[label.column_indices[0]].get_text(row_indices[0])
            problem = (
                f"{quote(cell)} is in the label's position, and is none of {format_list(label.categories, 5)}. "
                f"Columns expected: {self.matcher.describe_expected_columns()}."
            )
            transform_context.row_errors.add_rows(row_indices, lambda: problem)

    def _get_column_names(self, table: Table, alignment: ColumnAlignment) -> tuple[str, ...]:
        """Return the table's column names, with the aliases that `--keep` also accepts."""
        training_names = self.schema.column_names
        titles = get_titles(training_names)
        index_pairs = alignment.column_map.items()
        aliases = {table_index: titles[index] for index, table_index in index_pairs if index in titles}
        header = table.names
        if header:
            resolved_names = resolve_titles(header, training_names)
            # The label and the ignored columns are not in `alignment`.
            titles_by_name = {training_names[index]: title for index, title in titles.items()}
            aliases |= {index: titles_by_name[name] for index, name in enumerate(header) if name in titles_by_name}
            aliases |= {index: name for index, name in enumerate(resolved_names) if name != header[index]}
        elif self.schema.has_header:
            matched_names = {table_index: training_names[index] for index, table_index in index_pairs}
            header = tuple(matched_names.get(table_index, "") for table_index in range(table.column_count))
        return attach_titles(make_column_names(header, table.column_count), aliases)


def _create_batch(table: Table, encoded_table: EncodedTable, column_names: tuple[str, ...]) -> QueryBatch:
    """Return a batch of the table's rows and its empty and malformed rows, in line order."""
    line_numbers = table.line_numbers
    row_indices = np.arange(len(table))
    if len(table.excluded_lines):
        line_numbers = np.append(line_numbers, table.excluded_lines)
        order = np.argsort(line_numbers, kind="stable")
        line_numbers = line_numbers[order]
        row_indices = np.where(order < len(table), order, -1)
    valid_mask = np.append(encoded_table.valid_mask, False)[row_indices]
    has_file_columns = not table.may_have_header or bool(valid_mask.any())
    return QueryBatch(
        table, encoded_table.dataset, column_names, line_numbers, row_indices, valid_mask, has_file_columns
    )


def _exclude_null_rows(table: Table) -> Table:
    """Move a typed table's all-null rows to `empty_lines`, as the text reader does for a row of separators."""
    if table.names is None or table.matrix is not None or table.separator or table.may_have_header:
        return table
    try:
        remaining_rows, empty_lines = drop_empty_rows(table)
    except DataError:  # A column that cannot be converted is not empty.
        return table
    return replace(remaining_rows, empty_lines=np.append(table.empty_lines, empty_lines))
