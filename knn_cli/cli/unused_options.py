"""Warn about file options that apply to none of a run's input files."""

from collections.abc import Sequence
from pathlib import Path

from knn_cli.io.formats import arff, bitmaps, feather, idx, images, json_rows, libsvm, npy, npz, parquet, workbook
from knn_cli.io.registry import detect_format
from knn_cli.io.source import FileFormat, Source
from knn_cli.messages import Option
from knn_cli.model.factory import RunOptions, is_model_file

BINARY_FORMATS = (parquet.FORMAT, feather.FORMAT, npy.FORMAT, npz.FORMAT, idx.FORMAT, images.FORMAT)
FIXED_HEADER_FORMATS = (*BINARY_FORMATS, bitmaps.FORMAT, arff.FORMAT, libsvm.FORMAT)
UNDELIMITED_FORMATS = (*FIXED_HEADER_FORMATS, workbook.FORMAT, json_rows.FORMAT)


def warn_unused_file_options(input_paths: Sequence[Path], has_inline_rows: bool, options: RunOptions) -> None:
    """Warn about each file option that applies to none of `input_paths`, the models and data files that were read."""
    file_options = options.files
    header_option = "header" if file_options.header else "no-header"
    is_set_by_name = {
        "sep": file_options.sep is not None,
        header_option: file_options.header is not None,
        "encoding": file_options.encoding is not None,
        "sheet": file_options.sheet is not None,
        "decimal": file_options.decimal is not None and not has_inline_rows,
        "skip-bad-rows": file_options.skip_bad_rows and not has_inline_rows,
    }
    option_names = [name for name, is_set in is_set_by_name.items() if is_set]
    # A pipe cannot be read again to detect its format.
    if not option_names or not all(path.is_file() or path.is_dir() for path in input_paths):
        return
    sources = [Source(path, file_options) for path in input_paths if not is_model_file(path)]
    formats = [detect_format(source) for source in sources]
    reason = "it does not apply to the format of any input file" if sources else "no data file is read"
    for name in option_names:
        if not any(_is_applicable(name, source, file_format) for source, file_format in zip(sources, formats)):
            options.context.warn(t"{Option(name)} has no effect, since {reason}.")


def _is_applicable(option_name: str, source: Source, file_format: FileFormat) -> bool:
    is_container = bool(source.files) or not source.path.is_file()  # a directory, or a member of a zip
    match option_name:
        case "sep":
            return file_format not in UNDELIMITED_FORMATS
        case "header" | "no-header":
            return file_format not in FIXED_HEADER_FORMATS
        case "encoding":
            return is_container or file_format not in (*BINARY_FORMATS, workbook.FORMAT)
        case "sheet":
            return file_format is workbook.FORMAT or (is_container and file_format.list_partitions is not None)
    return True
