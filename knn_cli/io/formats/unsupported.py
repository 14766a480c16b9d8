"""Recognise unsupported formats by their signatures, so that the error can name the format."""

import re
from typing import NoReturn

from knn_cli.errors import DataError
from knn_cli.io.source import FileFormat, Source

SIGNATURE_BYTES = 4096
EXPORT_HINT = "Save its table as CSV or Parquet."
EXTRACT_HINT = "Extract it, or compress its table with zip or gzip."
# (pattern, description, hint)
SIGNATURES = [
    (rb"MATLAB \d\.\d MAT-file", "a MATLAB file (.mat)", EXPORT_HINT),
    (rb"SQLite format 3\0", "an SQLite database", EXPORT_HINT),
    (rb".{8}DUCK.\0", "a DuckDB database", EXPORT_HINT),
    (rb"\0\x01\0\0Standard (?:Jet|ACE) DB", "an Access database", EXPORT_HINT),
    (rb"\x89HDF\r\n", "an HDF5 file", EXPORT_HINT),
    (rb"CDF[\x01\x02\x05]", "a NetCDF file", EXPORT_HINT),
    (rb"\x80[\x02-\x05][^\0]", "a Python pickle", EXPORT_HINT),
    (rb"FEA1.{0,64}\0", "a Feather file of version 1", EXPORT_HINT),
    (rb"ORC[\0-\x08\x0a\x11]..?[\0-\x08]", "an ORC file", EXPORT_HINT),
    (rb"Obj\x01", "an Avro file", EXPORT_HINT),
    (rb"\$FL[23]@", "an SPSS file", EXPORT_HINT),
    (rb"<stata_dta>|[\x69-\x73][\x01\x02]\x01\0", "a Stata file", EXPORT_HINT),
    (rb"\0{12}\xc2\xea\x81\x60|HEADER RECORD\*{7}LIB", "a SAS file", EXPORT_HINT),
    (rb"RD[ABX][23]\n[ABX]\n|X\n\0\0\0[\x02\x03]", "an R data file", EXPORT_HINT),
    (rb"%PDF-\d", "a PDF document", EXPORT_HINT),
    (rb"\{\\rtf1", "a rich text document (.rtf)", "Save it as plain text."),
    (rb"(?:\xef\xbb\xbf)?\s*(?i:<!doctype html|<html[\s>])", "a web page (HTML)", EXPORT_HINT),
    (rb"(?:\xef\xbb\xbf)?<\?xml ", "XML", EXPORT_HINT),
    (rb"version https://git-lfs", "a Git LFS pointer", "Fetch the data with 'git lfs pull'."),
    (rb"7z\xbc\xaf", "a 7-Zip archive", EXTRACT_HINT),
    (rb"Rar!\x1a\x07", "a RAR archive", EXTRACT_HINT),
    (rb".{256}\0ustar", "a tar archive", EXTRACT_HINT),
    (rb"[^\n]{0,512}\0{4}", "a binary file", EXPORT_HINT),
]


def _identify_format(source: Source) -> tuple[str, str] | None:
    """Return the description and the hint of the first matching signature, or None."""
    prefix = source.prefix[:SIGNATURE_BYTES]
    # Most data is plain text that no signature can match, and compiling all the patterns would slow a short run.
    is_plain_text = prefix.isascii() and b"\0" not in prefix
    if is_plain_text and not re.match(rb"\s*[{<%]|version |HEADER |RD|MATLAB", prefix):
        return None
    for pattern, description, hint in SIGNATURES:
        if re.match(pattern, prefix, re.DOTALL):
            return description, hint
    return None


def raise_unsupported_format(source_name: str, description: str, hint: str) -> NoReturn:
    raise DataError(f"{source_name} is {description}, which knn cannot read. {hint}")


def _matches_source(source: Source) -> bool:
    return _identify_format(source) is not None


def _reject_source(source: Source) -> NoReturn:
    identification = _identify_format(source)
    assert identification is not None
    raise_unsupported_format(source.name, *identification)


FORMAT = FileFormat("another format", _matches_source, _reject_source)
