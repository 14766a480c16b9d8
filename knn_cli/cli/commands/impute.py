from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated
lazy from tempfile import TemporaryDirectory

import typer

from knn_cli.analysis.impute.fill import DatasetImputer
from knn_cli.analysis.impute.loading import load_imputation_input
from knn_cli.analysis.impute.tables import impute_table
from knn_cli.cli.files import check_single_stdin, protect_inputs
from knn_cli.cli.options import UNLABELLED_HELP, DataArgument, with_shared_options
from knn_cli.cli.report.filled_cells import count_filled_cells, format_cells_json, format_summary
from knn_cli.cli.report.filled_table import select_source_format, write_in_source_format
from knn_cli.cli.report.output import write_stdout
from knn_cli.cli.report.output_file import protect_model
from knn_cli.cli.report.table_conversion import find_column_roles, write_converted
from knn_cli.io import archive
from knn_cli.io.stream import STANDARD_INPUT, get_source_name, read_chunks
from knn_cli.messages import Option
from knn_cli.model.factory import RunOptions, is_model_file

HELP_OVERRIDES = UNLABELLED_HELP | {
    "label": "The column that you will predict. It is neither measured nor filled.",
    "scale": "zscore (the default), minmax or none. A saved model keeps its own.",
    "labels": "",
}


@with_shared_options(rejected=["seed"], help_overrides=HELP_OVERRIDES)
def impute(
    data: DataArgument,
    *,
    model: Annotated[
        Path | None,
        typer.Option("--model", "-m", metavar="MODEL", help="Fill from this model or data file. Default: DATA itself."),
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", metavar="FILE", help="Write the table here. Default: print it.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print a JSON object for each filled cell, instead of the table.")
    ] = False,
    options: RunOptions,
) -> None:
    """Fill the missing cells from the nearest rows."""
    context = options.context
    encoding = options.files.encoding
    check_single_stdin(data, model, options.labels_path)
    if output:
        protect_inputs(output, data, model, options.description_path, options.labels_path)
        protect_model(output)
    writes_table = bool(output) or not as_json

    with _spool_if_stream(data) as path:
        training_set, tables, get_dated_training_set = load_imputation_input(
            path, get_source_name(data), model, options
        )
        source_path = archive.attach_name_encoding(path, encoding)
        source_format = select_source_format(tables[0].table, source_path, output) if writes_table else None
        imputer = DatasetImputer(training_set)
        partitions = [impute_table(imputer, table, get_dated_training_set, context) for table in tables]
        if source_format:
            write_in_source_format(partitions[0], source_format, source_path, output, encoding)
        elif writes_table:
            write_converted(partitions, output, find_column_roles(training_set.schema, tables[0]))
    if as_json:
        write_stdout(format_cells_json(partitions))

    may_leak_label = count_filled_cells(partitions) and not training_set.schema.label_columns
    if may_leak_label and not (model and is_model_file(model)):
        context.warn(
            t"No column is a label here. If you will predict one, name it with {Option('label')}, "
            t"or it leaks into the filled cells."
        )
    summary = format_summary(partitions, imputer.k)
    context.warn(f"{summary} Wrote {output}." if output else summary)


@contextmanager
def _spool_if_stream(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy if it is a stream, since writing the table reads the input again."""
    if path != STANDARD_INPUT and not (path.is_fifo() or path.is_char_device()):
        yield path
        return
    with TemporaryDirectory() as directory:
        spool_path = Path(directory, "input")
        with spool_path.open("wb") as file:
            file.writelines(read_chunks(path))
        yield spool_path
