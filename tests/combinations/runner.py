"""Run a command, and check the invariants of every result and every error."""

import codecs
import csv
import io
import json
import os
import re
import shlex
import sys
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from unittest import mock

import pytest
from pyarrow import parquet

from tests.combinations.writers import GROUP, DataFile, get_column_options, get_setting_options, include_if, write_rows

INTERNAL_ERROR_PATTERN = re.compile(r"itself failed|Traceback|Errno|Arrow[A-Z]|dtype|ndarray|NoneType|\bnan\b|np\.")


class Runner:
    def __init__(self, knn):
        self._knn = knn
        self.history = []

    def __call__(self, *arguments, expected_errors=(), allowed_errors=(), inline_input=b"", on_terminal=False):
        """Return the command's result, or None if it failed with an accepted error.

        With `expected_errors`, it must fail and match one of the patterns. `allowed_errors` permits a failure.
        A `DataFile` argument is replaced by its path, and is sent to standard input if it has `piped` bytes.
        """
        piped = next(
            (argument.piped for argument in arguments if isinstance(argument, DataFile) and argument.piped),
            inline_input,
        )
        arguments = [argument.path if isinstance(argument, DataFile) else str(argument) for argument in arguments]
        self.history.append(f"knn {shlex.join(arguments)}")
        before = _read_files()
        with _redirect_standard_input(piped), mock.patch.object(sys.stdout, "isatty", lambda: on_terminal):
            result = self._knn("", *arguments)
        changed_paths = {name for name, _ in _read_files().items() ^ before.items()}
        if result.status == 0:
            assert not expected_errors, f"It should have failed with {expected_errors}."
            assert changed_paths <= {
                Path(value) for argument, value in pairwise(arguments) if argument in ("-o", "--plot")
            }
            return result
        assert result.status in (1, 2) and not changed_paths, result.err
        assert len(re.findall("^Error: ", result.err, re.MULTILINE)) == 1, result.err
        assert_error_matches(result.err[result.err.index("Error: ") :], [*expected_errors, *allowed_errors])
        return None


def assert_error_matches(message, expected_errors):
    assert any(re.search(pattern, message, re.IGNORECASE) for pattern in expected_errors), (
        f"{message} Expected: {expected_errors}"
    )
    assert not INTERNAL_ERROR_PATTERN.search(message), message


def write_training_arguments(rng, case, stem="data", use_groups=False, **file_options):
    """Write the case's rows, and return the file followed by the options that describe it."""
    data_file = write_rows(rng, case, case.rows, stem, **file_options)
    group_option = "--group" if use_groups else "--ignore"
    groups = include_if(case.has_groups, group_option, GROUP)
    return [data_file, *get_column_options(case, data_file), *groups, *get_setting_options(case)]


def parse_json_lines(result):
    def reject_constant(constant):
        raise AssertionError(f"{constant} is not JSON.")

    return [json.loads(line, parse_constant=reject_constant) for line in result.out.split("\n")[:-1]]


def read_table(result, path=None, separator="\t"):
    """Return the rows that were printed or written to `path`, with the header first."""
    if path and path.endswith(".parquet"):
        table = parquet.read_table(path)
        return [table.column_names, *map(list, zip(*(column.to_pylist() for column in table.columns)))]
    text = Path(path).read_bytes() if path else result.out.encode()
    text = text.decode("utf-16" if text.startswith(codecs.BOM_UTF16) else "utf-8-sig")
    is_escaped = path is not None and path.endswith(".csv")
    rows = csv.reader(io.StringIO(text, newline=""), delimiter="," if is_escaped else separator)
    return [[re.sub("^'(?=[=+@-])", "", cell) if is_escaped else cell for cell in row] for row in rows]


def _read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@contextmanager
def _redirect_standard_input(data):
    read_descriptor, write_descriptor = os.pipe()
    os.write(write_descriptor, data)  # The tables are smaller than the pipe buffer.
    os.close(write_descriptor)
    original_descriptor = os.dup(0)
    os.dup2(read_descriptor, 0)
    try:
        with os.fdopen(read_descriptor, encoding="utf-8") as stream, mock.patch.object(sys, "stdin", stream):
            yield
    finally:
        os.dup2(original_descriptor, 0)
        os.close(original_descriptor)


def skip_unless(is_applicable):
    if not is_applicable:
        pytest.skip("the test does not apply to the generated case")
