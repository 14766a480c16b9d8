"""Query selection and output for `neighbours` and `outliers`."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
import typer

from knn_cli.analysis.neighbours import check_neighbour_count
from knn_cli.cli.files import check_single_stdin, protect_inputs
from knn_cli.cli.inline_rows import report_omitted_features
from knn_cli.cli.report.formatting import describe_features
from knn_cli.cli.report.neighbour_tables import NeighbourWriter
from knn_cli.cli.report.row_cells import RowCells
from knn_cli.cli.report.table_files import check_table_suffix, open_table
from knn_cli.errors import DataError, UsageError
from knn_cli.io.stream import get_source_name
from knn_cli.loading.inline_rows import read_inline_rows
from knn_cli.loading.neighbour_queries import NeighbourQueries, find_rows_by_name, iterate_neighbour_queries
from knn_cli.messages import Option
from knn_cli.model.factory import RunOptions, is_model_file
from knn_cli.model.training_set import Searchable

InputArgument = Annotated[
    Path | None,
    typer.Argument(metavar="INPUT", help="The query rows, or - for standard input. Default: MODEL's own rows."),
]
ShowOption = Annotated[
    list[str] | None, typer.Option(metavar="COLUMNS", help="Add these columns of MODEL's rows, or all.")
]
OfOption = Annotated[
    list[str] | None,
    typer.Option("--of", metavar="ID", help="Query with this row of MODEL, by its id or line. Repeatable."),
]
FULL_OUTPUT_HINT = "For all of them, give -o FILE, or pipe the output."


@dataclass(frozen=True)
class QueryRequest:
    """The queries and destination of a command. With no query source, every training row is a query."""

    model_path: Path
    input_path: Path | None
    inline_rows: Sequence[str]  # the values of --row
    row_ids: Sequence[str]  # the values of --of
    output_path: Path | None
    as_json: bool
    options: RunOptions

    def __post_init__(self) -> None:
        options = self.options
        source_count = sum(map(bool, (self.input_path, self.inline_rows, self.row_ids)))
        if source_count > 1:
            raise UsageError(t"Give only one of INPUT, {Option('row')} and {Option('of')}.")
        check_single_stdin(self.input_path, self.model_path, options.labels_path)
        if self.output_path:
            if self.as_json:
                raise UsageError(t"-o writes a table. To save {Option('json')}, redirect the output.")
            check_table_suffix(self.output_path)
            input_paths = (self.input_path, self.model_path, options.description_path, options.labels_path)
            protect_inputs(self.output_path, *input_paths)

    @property
    def has_new_rows(self) -> bool:
        """True if the queries are not taken from the training set."""
        return bool(self.input_path or self.inline_rows)

    @property
    def is_terminal_report(self) -> bool:
        return sys.stdout.isatty() and not self.output_path and not self.as_json

    def resolve_k(self, training_set: Searchable, leaves_one_out: bool) -> int:
        """Return the validated k. The default, unlike an explicit `--k`, is capped at the number of candidates."""
        candidate_count = len(training_set) - leaves_one_out
        if not candidate_count:
            raise DataError(f"{get_source_name(self.model_path)} has one row, so that row has no neighbours.")
        k = training_set.settings.k
        if "k" not in self.options.settings:
            k = min(k, candidate_count)
        check_neighbour_count(training_set, k, leaves_one_out)
        return k

    def report_measured_features(self, training_set: Searchable) -> None:
        omitted_features = report_omitted_features(training_set, self.inline_rows, self.options.context)
        if is_model_file(self.model_path):
            return
        schema = training_set.schema
        message = f"Measuring {describe_features(training_set, omitted_features)}."
        label_name = ", ".join(schema.column_names[index] for index in schema.display_label_columns)
        if label_name and not schema.image_shape:
            message += f" The label, {label_name}, is only shown."
        self.options.context.warn(message)

    def read_queries(self, training_set: Searchable) -> Iterator[NeighbourQueries]:
        if self.has_new_rows:
            reader = self.options.create_query_reader(training_set)
            if self.input_path:
                yield from iterate_neighbour_queries(reader.read_path(self.input_path), False)
            else:
                yield from iterate_neighbour_queries(read_inline_rows(self.inline_rows, reader), True)
        elif self.row_ids:
            row_indices = find_rows_by_name(training_set.get_all_rows(), self.row_ids, get_source_name(self.model_path))
            yield NeighbourQueries(training_set.take_rows(row_indices), row_indices)
        else:
            yield NeighbourQueries(training_set.get_all_rows(), np.arange(len(training_set)))

    @contextmanager
    def open_writer(self, row_cells: RowCells) -> Iterator[NeighbourWriter]:
        with open_table(self.output_path, self.options.context) as write_table:
            yield NeighbourWriter(row_cells, None if self.as_json else write_table)
        if self.output_path:
            self.options.context.warn(f"Wrote {self.output_path}.")
