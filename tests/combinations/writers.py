"""Write generated rows in a random format, and build the options that the file needs."""

import bz2
import csv
import gzip
import io
import json
import lzma
import shutil
import zipfile
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
import openpyxl
import pyarrow as pa
from PIL import Image
from pyarrow import feather, parquet

from tests.combinations.generation import IMAGE_SHAPE, LEVELS, SPARSE_COLUMNS

LABEL = "label"
ID = "who"
GROUP = "ward"
DELIMITERS = {"csv": ",", "tsv": "\t", "semicolons": ";", "bare csv": ","}
TABLES = [
    "csv",
    "tsv",
    "semicolons",
    "xlsx",
    "parquet",
    "feather",
    "json",
    "jsonl",
    "arff",
    "csv parts",
    "parquet parts",
]
FORMATS = {
    "table": TABLES,
    "matrix": ["bare csv", "libsvm", "npy", "npz"],
    "sparse": ["libsvm"],
    "images": ["png", "npy", "npz"],
    "documents": ["txt", "csv", "jsonl"],
}
COMPRESSORS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda b: pa.compress(b, "zstd", True),
}
DATES = ["%Y-%m-%d %H:%M:%S", "%Y/%m/%d %H:%M:%S", "%d %b %Y %H:%M:%S", "%Y-%m-%dT%H:%M:%SZ"]
TYPES = {
    "ordered": pa.string(),
    "category": pa.string(),
    "date": pa.timestamp("s"),
    "text": pa.string(),
    "vector": pa.list_(pa.float64()),
}
OTHER_TYPES = {
    pa.string(): [pa.large_string(), pa.dictionary(pa.int32(), pa.string())],
    pa.timestamp("s"): [pa.timestamp("ns"), pa.timestamp("ms", "UTC")],
    pa.list_(pa.float64()): [pa.large_list(pa.float64()), pa.list_(pa.float32())],
}


class DataFile(NamedTuple):
    path: str
    file_format: str
    piped: bytes | None  # the content of standard input, if `path` is "-"
    labels: str | None  # the path of a separate label file

    def get_label_option(self, option="--labels"):
        return include_if(self.labels, option, self.labels)


def include_if(condition, *items):
    """Return `items` as a list if `condition` holds, and otherwise an empty list."""
    return list(items) if condition else []


def write_rows(rng, case, rows, stem, *, with_label=True, file_formats=None, may_pipe=True):
    file_format = rng.choice(file_formats or FORMATS[case.family])
    path = Path(f"{stem}.{file_format.replace(' ', '_')}")
    labels = None
    if file_format.endswith("parts"):
        path.mkdir()
        for number, part in enumerate(filter(None, [rows[: len(rows) // 2 + 1], rows[len(rows) // 2 + 1 :]])):
            (path / f"part{number}.{file_format.split()[0]}").write_bytes(
                _serialize_rows(rng, case, part, file_format.split()[0], with_label)
            )
    elif file_format in ("png", "txt"):
        _write_directory(path, rows, file_format, with_label)
    else:
        path.write_bytes(_serialize_rows(rng, case, rows, file_format, with_label))
    if file_format == "npy" and with_label:
        labels = f"{stem}-labels.npy"
        np.save(labels, [row.label for row in rows])
    compression = rng.choice([None, None, None, "zip", *include_if(not path.is_dir(), rng.choice(list(COMPRESSORS)))])
    if compression == "zip":
        with zipfile.ZipFile(f"{stem}.zip", "w") as archive:
            for file in sorted(path.rglob("*")) or [path]:
                archive.write(file)
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
        return DataFile(f"{stem}.zip", file_format, None, labels)
    if compression:
        path.write_bytes(COMPRESSORS[compression](path.read_bytes()))
        path = path.rename(f"{path}.{compression}")
    if may_pipe and rng.random() < 0.2 and path.is_file() and path.stat().st_size < 60_000:
        return DataFile("-", file_format, path.read_bytes(), labels)
    return DataFile(str(path), file_format, None, labels)


def get_column_options(case, data_file):
    """Return the options for the columns whose feature type is not inferred."""
    options = data_file.get_label_option()
    if data_file.file_format == "bare csv":
        options += ["--label", len(case.columns) + 1]
    if data_file.file_format in TABLES:
        type_options = {"date": "--use", "text": "--text", "category": "--categorical"}
        for column in (column for column in case.columns if column.feature_type in type_options):
            is_plain = column.style == "category" and len(case.rows) >= 25
            options += include_if(not is_plain, type_options[column.feature_type], column.name)
        options += [
            argument
            for name in case.get_names_of_type("ordered")
            for argument in ("--order", f"{name}={','.join(LEVELS)}")
        ]
        options += include_if(has_numbered_name(case), "--header")
    return options + include_if(case.has_ids, "--id", ID)


def has_numbered_name(case):
    """Return True if a column name is a number, so that the header needs `--header`."""
    return any(column.name.isdigit() for column in case.columns)


def get_setting_options(case):
    options = include_if(case.regress, "--regress")
    for name, value in case.settings.items():
        arguments = [f"{label}={share}" for label, share in value.items()] if name == "threshold" else [str(value)]
        options += [f"--{name}"] if value is True else [f"--{name}={arguments[0]}"]
    return options


def to_arrow_table(case, rows, with_label=True):
    columns = []
    for index, column in enumerate(case.columns):
        cells = [row.cells[index] for row in rows]
        if column.feature_type == "place":
            coordinates = zip(*(cell or (None, None) for cell in cells))
            columns += [
                (name, pa.array(values, pa.float64())) for name, values in zip(column.header_names, coordinates)
            ]
        else:
            default_type = pa.bool_() if column.style == "boolean" else pa.float64()
            columns.append((column.name, pa.array(cells, TYPES.get(column.feature_type, default_type))))
    if with_label:
        columns.insert(case.label_index if case.family == "table" else 99, (LABEL, [row.label for row in rows]))
        columns += include_if(case.has_groups, (GROUP, pa.array([row.group for row in rows], pa.string())))
        columns[:0] = include_if(case.has_ids, (ID, [row.id for row in rows]))
    if case.has_empty_column:
        columns.insert(1, ("remarks", pa.nulls(len(rows), pa.string())))
    return pa.table(dict(columns))


def to_matrix(case, rows):
    cells = np.array([row.cells for row in rows], float)
    return cells.astype(np.uint8).reshape(-1, *IMAGE_SHAPE) if case.family == "images" else cells


def format_cell(cell, missing="", decimal=".", dates=DATES[0]):
    if isinstance(cell, float):
        return str(cell).removesuffix(".0").replace(".", decimal)
    cell = cell.strftime(dates) if isinstance(cell, datetime) else cell
    return missing if cell is None else str(cell).removesuffix(" 00:00:00")


def _serialize_rows(rng, case, rows, file_format, with_label):
    file = io.BytesIO()
    if file_format == "libsvm":
        column_numbers = SPARSE_COLUMNS if case.family == "sparse" else range(1, len(case.columns) + 1)
        for row in rows:
            pairs = [
                f"{index}:{format_cell(value, 'nan')}"
                for index, value in zip(column_numbers, row.cells)
                if value != 0 or index == column_numbers[-1]
            ]
            file.write(f"{row.label} {' '.join(pairs)}\n".encode())
    elif file_format == "npz" and with_label:
        np.savez(file, value=to_matrix(case, rows), y=[row.label for row in rows])
    elif file_format in ("npy", "npz"):
        np.save(file, to_matrix(case, rows))
    elif file_format in ("parquet", "feather"):
        table = _vary_column_types(rng, to_arrow_table(case, rows, with_label))
        (parquet.write_table if file_format == "parquet" else feather.write_feather)(table, file)
    else:
        table = to_arrow_table(case, rows, with_label)
        if not with_label and file_format != "bare csv":  # Queries are matched by name.
            table = table.select(rng.sample(table.column_names, table.num_columns))
        return WRITERS.get(file_format, _serialize_delimited)(rng, file_format, table)
    return file.getvalue()


def _vary_column_types(rng, table):
    """Store some columns in another type that holds the same values."""
    for index, field in enumerate(table.schema):
        alternatives = OTHER_TYPES.get(field.type, [])
        if field.type == pa.float64() and {2, 3} <= set(table[index].to_pylist()) <= {None, 0, 1, 2, 3}:
            alternatives = [pa.int8(), pa.uint64(), pa.float32()]
        table = table.set_column(index, field.name, table[index].cast(rng.choice([field.type, *alternatives])))
    return table


def _serialize_delimited(rng, file_format, table):
    text = io.StringIO()
    decimal = "," if file_format == "semicolons" and table.num_columns > 1 else "."
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(
        text, delimiter=DELIMITERS[file_format], quoting=quoting, lineterminator=rng.choice(["\n", "\r\n"])
    )
    has_missing_labels = LABEL in table.column_names and table[LABEL].null_count  # NA is ambiguous as a label.
    missing = rng.choice(["", "", "?", "?" if has_missing_labels else "NA"])
    dates = rng.choice(DATES)
    writer.writerows(include_if(file_format != "bare csv", table.column_names))
    writer.writerows([format_cell(cell, missing, decimal, dates) for cell in row.values()] for row in table.to_pylist())
    return text.getvalue().encode(rng.choice(["utf-8", "utf-8", "utf-8-sig", "utf-16"]))


def _serialize_workbook(rng, file_format, table):
    book = openpyxl.Workbook()
    file = io.BytesIO()
    for cells in [table.column_names, *(row.values() for row in table.to_pylist())]:
        cells = [str(cell) if isinstance(cell, list) else cell for cell in cells]
        book.active.append([cell.replace("\x1b", "_x001B_") if isinstance(cell, str) else cell for cell in cells])
    for cell in (cell for row in book.active for cell in row if cell.data_type == "f"):
        cell.data_type = "s"  # Store formula-like text as text.
    book.save(file)
    return file.getvalue()


def _serialize_json(rng, file_format, table):
    rows = [json.dumps(row, default=datetime.isoformat, ensure_ascii=rng.random() < 0.5) for row in table.to_pylist()]
    return ("\n".join(rows) + "\n" if file_format == "jsonl" else "[\n" + ",\n".join(rows) + "\n]").encode()


def _serialize_arff(rng, file_format, table):
    def quote_text(text):
        return "'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'"

    # A column that is declared as text would be categorical, so Boolean features are written as numbers.
    fields = [
        field.with_type(pa.float64()) if field.type == pa.bool_() and field.name != LABEL else field
        for field in table.schema
    ]
    table = table.cast(pa.schema(fields))
    lines = ["@relation generated"]
    for field in table.schema:
        arff_type = "date 'yyyy-MM-dd HH:mm:ss'" if pa.types.is_timestamp(field.type) else "string"
        lines.append(f"@attribute {quote_text(field.name)} {'numeric' if field.type == pa.float64() else arff_type}")
    lines.append("@data")
    for row in table.to_pylist():
        cells = (
            format_cell(cell, "?") if cell is None or isinstance(cell, float) else quote_text(str(cell))
            for cell in row.values()
        )
        lines.append(",".join(cells))
    return "\n".join([*lines, ""]).encode()


def _write_directory(path, rows, file_format, with_label):
    for number, row in enumerate(rows):
        file = path / (str(row.label) if with_label else "") / f"{number:03}.{file_format}"
        file.parent.mkdir(parents=True, exist_ok=True)
        if file_format == "txt":
            file.write_text(row.cells[0], "utf-8")
        else:
            Image.fromarray(np.array(row.cells, np.uint8).reshape(IMAGE_SHAPE)).save(file)


WRITERS = {"xlsx": _serialize_workbook, "json": _serialize_json, "jsonl": _serialize_json, "arff": _serialize_arff}
