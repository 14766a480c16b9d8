"""The options that control how input files are parsed."""

import codecs
from dataclasses import dataclass
from typing import NamedTuple

from knn_cli.errors import UsageError
from knn_cli.messages import Option, quote

WHITESPACE_SEPARATOR = " "  # denotes any run of spaces and tabs
SEPARATOR_NAMES = frozendict({"\t": "tab", ";": "semicolon", ",": "comma", "|": "pipe", WHITESPACE_SEPARATOR: "space"})
SEPARATORS_BY_NAME = frozendict(
    {name: separator for separator, name in SEPARATOR_NAMES.items()} | {"\\t": "\t", "spaces": WHITESPACE_SEPARATOR}
)


class ColumnMarker(NamedTuple):
    """The typed form of `TEXT` or `COLUMN=TEXT` in --missing and --not-missing."""

    text: str
    column_indices: tuple[int, ...] | None = None  # None for all columns


@dataclass(frozen=True)
class FileOptions:
    """Each field is the option of the same name. None means that the value is inferred."""

    header: bool | None = None
    sep: str | None = None  # a character, or a key of `SEPARATORS_BY_NAME`
    decimal: str | None = None
    encoding: str | None = None
    sheet: str | None = None
    missing: tuple[str | ColumnMarker, ...] = ()  # A string is command-line text.
    not_missing: tuple[str | ColumnMarker, ...] = ()
    skip_bad_rows: bool = False

    def __post_init__(self) -> None:
        separator = self.separator
        if separator is not None and (len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0'):
            raise UsageError(t"{Option('sep')} takes one ASCII character, or tab or space, not {quote(separator)}.")
        if self.decimal not in (None, ".", ","):
            raise UsageError(t"{Option('decimal')} takes '.' or ',', not {quote(self.decimal or '')}.")
        if self.encoding is not None and not _is_text_encoding(self.encoding):
            raise UsageError(
                t"{Option('encoding')} {quote(self.encoding)} is not known. Examples are cp1252 and gb18030."
            )

    @property
    def separator(self) -> str | None:
        """The character that `sep` denotes."""
        if self.sep is None:
            return None
        return SEPARATORS_BY_NAME.get(self.sep.lower(), self.sep)


def _is_text_encoding(encoding: str) -> bool:
    """Return True if `encoding` names a text codec with an incremental decoder."""
    try:
        "".encode(encoding)
        codecs.getincrementaldecoder(encoding)
    except LookupError, ValueError:
        return False
    return True
