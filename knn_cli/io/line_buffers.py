"""Buffers for the lines of a stream whose meaning depends on later lines."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from knn_cli.io.decoding import LineBatch
from knn_cli.io.table import Table
from knn_cli.utils.arrays import Array


class LineBuffer:
    """The complete lines that have arrived and are not yet consumed."""

    def __init__(self, batches: Iterator[LineBatch]) -> None:
        self.text = b""
        self.is_final = False  # No more lines will arrive.
        self._batches = batches
        self._first_line = 1
        self._original = b""

    def read_more(self) -> None:
        """Wait for the next batch."""
        batch = next(self._batches, None)
        if batch is None:
            self.is_final = True
        else:
            self.text += batch.text
            self._original += batch.original

    def require_offset(self, offset: int) -> bool:
        """Wait until `text` extends past `offset`. Return False if the input ends first."""
        while offset >= len(self.text) and not self.is_final:
            self.read_more()
        return offset < len(self.text)

    def consume_lines(self, offset: int) -> LineBatch:
        """Remove and return the lines before `offset`, which must be the start of a line or the end of `text`."""
        head = self.text[:offset]
        self.text = self.text[offset:]
        original = self._original
        original_offset = len(original) - len(self.text)
        if self.text and b"\r" in original:
            tail_line_count = len(self.text.splitlines())
            tail_lines = original.splitlines(keepends=True)[-tail_line_count:]
            original_offset = len(original) - sum(map(len, tail_lines))
        self._original = original[original_offset:]
        batch = LineBatch(head, self._first_line, original[:original_offset])
        self._first_line += head.count(b"\n")
        return batch

    def read_batches(self) -> Iterator[LineBatch]:
        """Yield the buffered lines, and then the rest of the stream."""
        yield self.consume_lines(len(self.text))
        yield from self._batches


class BlankLineBuffer:
    """In a one-column input, a blank line is an empty query once a row follows it."""

    def __init__(self) -> None:
        self._line_numbers = np.empty(0, np.int64)

    def add_lines(self, line_numbers: Array) -> None:
        self._line_numbers = np.append(self._line_numbers, line_numbers)

    def release_lines(self, table: Table) -> Table:
        """Return `table` with the buffered lines that precede its last row among its `empty_lines`."""
        if not len(self._line_numbers):
            return table
        last_line = np.append(table.line_numbers, table.excluded_lines).max(initial=0)
        is_released = self._line_numbers < last_line
        empty_lines = np.union1d(table.empty_lines, self._line_numbers[is_released])
        self._line_numbers = self._line_numbers[~is_released]
        return replace(table, empty_lines=empty_lines)
