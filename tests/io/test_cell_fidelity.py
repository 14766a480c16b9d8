"""The readers return exactly the cells that other programs write, from a file and from a stream in any chunks."""

import csv
import io
from pathlib import Path

import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from knn_cli import KNNClassifier
from knn_cli.errors import RowError
from knn_cli.io import stream
from knn_cli.io.csv_escaping import unescape_text
from knn_cli.io.data_frames import table_from_frame
from knn_cli.io.options import FileOptions
from knn_cli.io.registry import read_batches, read_table
from knn_cli.io.schema_hints import SchemaHints

FRAGMENTS = ["a", "b c", "1", ",", ";", "|", "\t", '"', ', "', " ", "\n", "\r", "\r\n", "#", "\\", "'", "猫", "x\ufeff"]
CELLS = st.lists(st.sampled_from(FRAGMENTS), max_size=4).map("".join)


def get_rows(table):
    columns = [table.get_cells(index).to_pylist() for index in range(table.column_count)]
    return [list(row) for row in zip(*columns)]


def read_whole(data, **options):
    Path("data").write_bytes(data)
    return read_table(Path("data"), FileOptions(**options))


def create_hints(column_count):
    return SchemaHints({column_count: {}}, needs_label=False)


def read_streamed(data, split_offsets, column_count=2, **options):
    chunks = [data[start:stop] for start, stop in zip([0, *split_offsets], [*split_offsets, len(data)])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "coalesce_chunks", lambda _: filter(None, chunks))
        return list(read_batches(Path("data"), FileOptions(**options), create_hints(column_count)))


@settings(max_examples=300)
@given(
    st.lists(st.tuples(CELLS, CELLS), min_size=2, max_size=5),
    st.sampled_from(",;|\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]),
    st.sampled_from(["\r\n", "\n"]),
    st.booleans(),
    st.lists(st.integers(0, 150), max_size=6).map(sorted),
)
def test_csv_is_read_cell_for_cell(texts, separator, quoting, line_end, uses_pandas, split_offsets):
    names = ["a" + texts[0][0], "x", "y", "z" + texts[0][1]]
    rows = [[first, index + 0.5, index, last] for index, (first, last) in enumerate(texts[1:])]
    buffer = io.StringIO(newline="")
    if uses_pandas:
        frame = pd.DataFrame(rows, columns=names)
        frame.to_csv(buffer, sep=separator, quoting=quoting, lineterminator=line_end, index=False)
    else:
        csv.writer(buffer, delimiter=separator, quoting=quoting, lineterminator=line_end).writerows([names, *rows])
    expected_rows = [names, *([str(cell) for cell in row] for row in rows)]
    # Some versions of Python leave a carriage return unquoted, and cannot read it back themselves.
    assume(list(csv.reader(io.StringIO(buffer.getvalue(), newline=""), delimiter=separator)) == expected_rows)
    expected_rows = [list(map(unescape_text, row)) for row in expected_rows]
    data = buffer.getvalue().encode()
    assert get_rows(read_whole(data)) == expected_rows
    # A stream's first row alone cannot always show its separator.
    assert [
        row for table in read_streamed(data, split_offsets, 4, sep=separator) for row in get_rows(table)
    ] == expected_rows


@pytest.mark.parametrize(
    ("text", "expected_cells"),
    [
        ('1\t"wait\tA\n2\t"a ""b"""\tA\n3\the"\tB\n4\t"so" it\tB\n', ['"wait', 'a "b"', 'he"', '"so" it']),
        ('1\t"\tA\n2\tb\tA\n', ['"', "b"]),
        ('1,"Dear Sir,\nthanks, bye",A\n2,b,A\n', ["Dear Sir,\nthanks, bye", "b"]),
        ("date,n\n01 Jan 2021,100\n02 Jan 2021,200\n", ["n", "100", "200"]),
        ("01 Jan 2021,100\n02 Jan 2021,200\n", ["100", "200"]),
        ("01 Jan 2021;yes\n02 Jan 2021;no\n", ["yes", "no"]),
        ("1,5 2,5 A\n3,5 4,5 B\n", ["2,5", "4,5"]),
        ("1.5 2.5\tA\n3.5 4.5\tB\n", ["2.5", "4.5"]),
        ('1 2\t"a b"\n? 4\t"c"\n5 6\t"d"\n', ["2", "4", "6"]),
        ("1.5 2.5 A\t\n3.5 4.5 B\t\n", ["2.5", "4.5"]),
    ],
)
def test_cells_of_the_second_column(text, expected_cells):
    data = text.encode()
    assert [row[1] for row in get_rows(read_whole(data))] == expected_cells
    if '"' in text:
        for offset in range(len(data)):
            assert [
                row[1] for table in read_streamed(data, [offset], 3) for row in get_rows(table)
            ] == expected_cells, offset


@pytest.mark.parametrize(
    ("text", "valid_lines", "empty_lines", "invalid_lines"),
    [
        (',\n"",""\n1,2\n\n3,4\n , \n5,6\n7\n8,9\n1,2,3\n""\n \n', [3, 5, 7, 9], [1, 2, 6, 11], [8, 10]),
        ("1\t2\r\n\t\r\n\r\n3\t4\r\n", [1, 4], [2], []),
        ("1 1:1\n2 2:x\n1 1:1 1:2\n2 1:4\n", [1, 4], [], [2, 3]),
    ],
)
def test_every_row_is_valid_empty_or_invalid(text, valid_lines, empty_lines, invalid_lines):
    data = text.encode()
    first_offset = 6 if ":" in text else 0  # LIBSVM is detected from its first line.
    streams = [read_streamed(data, [offset]) for offset in range(first_offset, len(data))]
    for tables in [[read_whole(data)], *streams]:
        assert [line for table in tables for line in table.line_numbers] == valid_lines
        assert [line for table in tables for line in table.empty_lines] == empty_lines
        invalid_rows = [table.invalid_rows for table in tables if table.invalid_rows]
        assert [line for rows in invalid_rows for line in rows.line_numbers] == invalid_lines


def test_blank_line_in_one_column_is_an_empty_row_only_in_queries():
    data = b'""\n1\n\n \n""\n2\n'
    assert read_whole(data).empty_lines.tolist() == [1, 5]
    for offset in range(len(data)):
        assert [line for table in read_streamed(data, [offset], 1) for line in table.empty_lines] == [1, 3, 4, 5]


def test_stream_of_only_empty_rows():
    assert [line for table in read_streamed(b",\n\n,\n", [2]) for line in table.empty_lines] == [1, 3]


@settings(max_examples=8)
@given(
    st.lists(
        st.tuples(
            st.integers(-80, 80).map(lambda numerator: numerator / 8) | st.none(),
            st.sampled_from(["red", "dark, blue", 'a "b"', None]),
            st.booleans(),
        ),
        min_size=8,
        max_size=12,
    )
)
def test_predictions_do_not_depend_on_the_format(knn, rows):
    X = pd.DataFrame([(0.25, "red", True), (3.5, "red", False), *rows], columns=["size", "colour", "ripe"])
    y = ["yes" if index % 3 else "no" for index in range(len(X))]
    predictions = []
    labelled_frame = X.assign(label=y)
    labelled_frame.to_csv("d.csv", index=False)
    labelled_frame.to_excel("d.xlsx", index=False)
    labelled_frame.to_parquet("d.parquet", index=False)
    for name in "d.csv", "d.xlsx", "d.parquet":
        predictions.append(knn(f"predict {name} -m {name} --k 3").lines)
    for frame in X, pl.from_pandas(X), pa.table(X):
        predictions.append(KNNClassifier(k=3).fit(frame, y).predict(frame).tolist())
    assert predictions == [predictions[0]] * 6


def test_table_does_not_depend_on_the_data_frame_library():
    strings = ["x", None, "y"]
    dtypes = {"a": pl.Categorical, "b": pl.Enum(["y", "x"]), "c": pl.String, "d": pl.Boolean, "e": pl.Null}
    values = {"a": strings, "b": strings, "c": strings, "d": [True, None, False], "e": [None] * 3}
    polars_frame = pl.DataFrame(values, schema=dtypes)
    for frame in polars_frame, pa.table(polars_frame), pd.DataFrame(values).astype({"a": "category", "b": "category"}):
        table = table_from_frame(frame, "X")
        assert get_rows(table) == [["x", "x", "x", "True", ""], [""] * 5, ["y", "y", "y", "False", ""]]
        assert table.declared_types == {0: "category", 1: "category"}
        assert table.take_rows(table.line_numbers[:1] + 1).get_first_rows(1) == [["y", "y", "y", "False", ""]]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_concatenated_files_with_byte_order_marks_are_one_table(encoding):
    data = "1,é\n".encode(encoding) + "2,猫\n".encode(encoding)
    assert get_rows(read_whole(data)) == [["1", "é"], ["2", "猫"]]
    for offset in range(len(data)):
        assert [row for table in read_streamed(data, [offset]) for row in get_rows(table)] == get_rows(
            read_whole(data)
        ), offset


@pytest.mark.parametrize("line_end", [b"\n", b"\r\n", b"\r"])
def test_invalid_byte_is_reported_with_its_line_for_any_chunking(line_end):
    data = line_end.join([b"1,a", "2,猫".encode(), b"3,\xe9x", b"4,b"])
    for offset in range(len(data)):
        with pytest.raises(RowError, match=r"byte 0xe9 is not utf-8.*--encoding") as error_info:
            read_whole(data) if offset == 0 else read_streamed(data, [offset])
        assert error_info.value.line_number == 3


def test_first_line_is_yielded_before_more_is_read(monkeypatch):
    chunks = iter([b"1\n", b"2\n"])
    monkeypatch.setattr(stream, "coalesce_chunks", lambda _: chunks)
    assert get_rows(next(read_batches(Path("data"), FileOptions(), create_hints(1)))) == [["1"]]
    assert list(chunks) == [b"2\n"]
