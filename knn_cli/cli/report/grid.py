"""A lightweight table renderable. Rich's tables are slow to import and lay out, so they only serve complex wrapping."""

from collections.abc import Iterator, Sequence
from itertools import zip_longest
lazy from textwrap import wrap

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.measure import Measurement
from rich.segment import Segment
from rich.style import Style
from rich.text import Text
lazy from rich.box import SIMPLE_HEAD
lazy from rich.table import Table

type Cell = str | Text

NEWLINE = Segment.line()
MIN_WRAPPED_WIDTH = 12
COLUMN_GAP = 2
GAP_TEXT = " " * COLUMN_GAP


class GridColumn:
    def __init__(self, width: int, is_left_aligned: bool) -> None:
        self.width = width  # in terminal cells
        self.is_left_aligned = is_left_aligned
        self.no_wrap = False  # If True and the grid is too wide, only the other columns shrink.


class Grid:
    """Rows of cells. With `has_headings`, the first row is the header; without it, there are two columns.

    A `str` cell must be escaped already. It has its row's style, and is much faster to lay out than a `Text`.
    """

    def __init__(
        self, rows: Sequence[Sequence[Cell]], left_aligned: set[int], has_headings: bool, row_styles: Sequence[str] = ()
    ) -> None:
        self._rows = rows
        self._row_styles = [*row_styles, *[""] * (len(rows) - len(row_styles))]
        self._has_headings = has_headings
        widths = [max(map(_get_width, column)) for column in zip_longest(*rows, fillvalue="")]
        self.columns = [GridColumn(width, index in left_aligned) for index, width in enumerate(widths)]
        self.width = sum(widths) + COLUMN_GAP * (len(widths) - 1)

    def __rich_measure__(self, console: Console, options: ConsoleOptions) -> Measurement:
        if self.width <= options.max_width and self._fit_widths(options):
            return Measurement(self.width, self.width)
        return Measurement.get(console, options, self._build_rich_table())

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        widths = self._fit_widths(options)
        if not widths:
            yield self._build_rich_table()
            return
        for row_index, (row, style) in enumerate(zip(self._rows, self._row_styles)):
            for cells in _wrap_row(row, widths) if self.width > options.max_width else [row]:
                yield from self._render_line(console, cells, widths, style)
            if self._has_headings and row_index == 0:
                yield Segment("─" * min(self.width, options.max_width) + "\n")

    def _fit_widths(self, options: ConsoleOptions) -> list[int]:
        """Return the column widths within `options.max_width`, or [] if the layout needs a Rich table."""
        has_multiline_cell = any("\n" in cell.plain for row in self._rows for cell in row if not isinstance(cell, str))
        if has_multiline_cell or options.ascii_only or self.width <= 0:
            return []
        widths = [column.width for column in self.columns]
        if self.width <= options.max_width:
            return widths
        wrapping_indices = [index for index, column in enumerate(self.columns) if not column.no_wrap]
        if len(wrapping_indices) != 1:
            return []
        (index,) = wrapping_indices
        widths[index] -= self.width - options.max_width
        # `textwrap` counts characters, so each must occupy one terminal cell.
        cells = [row[index] for row in self._rows]
        is_single_width = all(isinstance(cell, str) and len(cell) == _get_width(cell) for cell in cells)
        return widths if is_single_width and widths[index] >= MIN_WRAPPED_WIDTH else []

    def _render_line(self, console: Console, cells: Sequence[Cell], widths: list[int], style: str) -> Iterator[Segment]:
        padded_cells: list[Cell] = []
        for cell, width, column in zip(cells, widths, self.columns):
            padding = " " * (width - _get_width(cell))
            padded_cells += (cell, padding, GAP_TEXT) if column.is_left_aligned else (padding, cell, GAP_TEXT)
        strings = [cell for cell in padded_cells if isinstance(cell, str)]
        if len(strings) == len(padded_cells):
            yield Segment("".join(strings).rstrip(), Style.parse(style) if style else None)
            yield NEWLINE
            return
        line = Text.assemble(*padded_cells)
        line.rstrip()
        line.stylize_before(style)
        yield from line.render(console, end="\n")

    def _build_rich_table(self) -> RenderableType:
        rows = [
            [Text(cell, style) if isinstance(cell, str) else cell for cell in row]
            for row, style in zip(self._rows, self._row_styles)
        ]
        if self._has_headings:
            headings, *body_rows = rows
            table = Table(box=SIMPLE_HEAD, show_edge=False, pad_edge=False, header_style="", padding=(0, 1, 0, 0))
            for heading, column in zip(headings, self.columns):
                table.add_column(
                    heading,
                    justify="left" if column.is_left_aligned else "right",
                    overflow="fold",
                    no_wrap=column.no_wrap,
                )
        else:
            body_rows = rows
            table = Table.grid(padding=(0, COLUMN_GAP))
            table.add_column(no_wrap=True)
            table.add_column(overflow="fold")
        for row in body_rows:
            table.add_row(*row)
        return table


def _get_width(cell: Cell) -> int:
    if not isinstance(cell, str):
        return cell.cell_len
    return len(cell) if cell.isascii() else cell_len(cell)


def _wrap_row(row: Sequence[Cell], widths: list[int]) -> Iterator[Sequence[Cell]]:
    """Return the cells of each line of `row`."""
    lines_by_cell: list[Sequence[Cell]] = [
        wrap(str(cell), width, break_on_hyphens=False) if _get_width(cell) > width else [cell]
        for cell, width in zip(row, widths)
    ]
    return zip_longest(*lines_by_cell, fillvalue="")
