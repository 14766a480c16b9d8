"""Building blocks of terminal reports. All strings pass through `make_text`, which escapes control characters."""

import math
import sys
from collections.abc import Iterable, Sequence
from functools import cache

import numpy as np
from rich.cells import set_cell_size
from rich.console import Console, RenderableType
from rich.segment import Segment, Segments
from rich.text import Text

from knn_cli.cli.report.grid import NEWLINE, Grid
from knn_cli.cli.report.grid import Cell as Cell
from knn_cli.cli.report.output import escape_text
from knn_cli.messages import shorten
from knn_cli.utils.arrays import Array

type ReportField = tuple[Cell, Cell]  # name and value

UNLIMITED_WIDTH = 10_000
IMAGE_GAP = 2
MIN_IMAGE_COUNT = 3  # in a row, which downsamples its images to fit this many
MIN_CAPTION_WIDTH = 12
PARTIAL_BLOCKS = ("", "▏", "▎", "▍", "▌", "▋", "▊", "▉")  # by eighths of a character


@cache
def get_console() -> Console:
    return Console(markup=False, emoji=False, highlight=False)


def print_lines(*renderables: RenderableType) -> None:
    """Print each renderable on its own lines. One call with many is much faster than a call for each."""
    console = get_console()
    options = console.options
    # Lines are not wrapped for a file or pipe, so that they can be searched.
    max_line_width = options.max_width if sys.stdout.isatty() else math.inf
    segments: list[Segment] = []
    for renderable in renderables:
        if isinstance(renderable, str | Text):
            renderable = make_text(renderable)
            if renderable.cell_len <= max_line_width:
                style = console.get_style(renderable.style) if renderable.style else None
                segments += Segment.apply_style(renderable.render(console), style)
                segments.append(NEWLINE)
                continue
        segments += console.render(renderable, options)
    console.print(Segments(segments), crop=False)


def print_heading(title: str) -> None:
    print_lines("", make_text(title, "bold"))


def print_note(note: str) -> None:
    print_lines(make_text(note, "dim"))


def make_text(content: Cell, style: str = "") -> Text:
    """Return a string escaped and styled, or a `Text` unchanged."""
    return content if isinstance(content, Text) else Text(escape_text(content), style)


def make_field_grid(fields: Iterable[ReportField]) -> Grid:
    rows = [[make_text(name, "dim"), make_text(value)] for name, value in fields]
    return Grid(rows, left_aligned={0, 1}, has_headings=False)


def make_table(
    headings: Sequence[Cell],
    rows: Iterable[Sequence[Cell]],
    left_aligned: Iterable[int] = (0,),
    row_styles: Sequence[str] = (),
) -> Grid:
    """Return a table whose columns are right-aligned, except those with an index in `left_aligned`."""
    cells = [[escape_text(cell) if isinstance(cell, str) else cell for cell in row] for row in (headings, *rows)]
    return Grid(cells, set(left_aligned), has_headings=True, row_styles=["dim", *row_styles])


def fits_terminal(grid: Grid) -> bool:
    console = get_console()
    if console.encoding.startswith("utf"):
        return grid.width <= console.width
    # An ASCII table has borders between its columns.
    return console.measure(grid, options=console.options.update_width(UNLIMITED_WIDTH)).maximum <= console.width


def make_bar(fraction: float, width: int = 24) -> Text:
    """Return a horizontal bar of `fraction` times `width` characters. `fraction` is clipped to [0, 1]."""
    clipped_fraction = min(max(fraction, 0), 1) if math.isfinite(fraction) else 0
    eighth_count = round(8 * width * clipped_fraction)
    if get_console().options.ascii_only:
        return Text("#" * round(eighth_count / 8), "cyan")
    full_count, remainder = divmod(eighth_count, 8)
    return Text("█" * full_count + PARTIAL_BLOCKS[remainder], "cyan")


def render_pixels(pixels: Array) -> Text:
    """Return an image of shape (height, width), with values in [0, 1], as shade characters.

    A character is twice as tall as it is wide, so it shows the mean of two rows.
    """
    shades = " .:*#" if get_console().options.ascii_only else " ░▒▓█"
    if len(pixels) % 2:
        pixels = np.vstack([pixels, pixels[-1:]])
    levels = (2 * (pixels[::2] + pixels[1::2])).round().clip(0, 4).astype(int)
    lines = ["".join(shades[level] for level in row) for row in levels.tolist()]
    return Text("\n".join(lines), no_wrap=True)


def render_image_row(captions: Sequence[Sequence[str]], images: Array) -> Text:
    """Return the first images that fit the terminal, side by side, each below the lines of its caption.

    `images` has shape (image_count, height, width), with values in [0, 1].
    """
    available_width = get_console().width + IMAGE_GAP
    max_width = max(available_width // min(len(images), MIN_IMAGE_COUNT) - IMAGE_GAP, MIN_CAPTION_WIDTH)
    if images.shape[2] > max_width:
        images = _downsample_images(images, max_width)
    panel_width = max(images.shape[2], MIN_CAPTION_WIDTH)
    panel_count = max(available_width // (panel_width + IMAGE_GAP), 1)
    panels = []
    for caption, image in zip(captions[:panel_count], images):
        caption_lines = [shorten(escape_text(line), panel_width) for line in caption]
        panel_lines = [*caption_lines, *render_pixels(image).plain.split("\n")]
        panels.append([set_cell_size(line, panel_width) for line in panel_lines])
    lines = [(" " * IMAGE_GAP).join(cells).rstrip() for cells in zip(*panels)]
    return Text("\n".join(lines), no_wrap=True)


def _downsample_images(images: Array, width: int) -> Array:
    """Return `images` at `width` pixels and the same aspect ratio. A pixel is the mean of those that it replaces."""
    height = max(round(images.shape[1] * width / images.shape[2]), 1)
    for axis, size in ((1, height), (2, width)):
        edges = np.arange(size + 1) * images.shape[axis] // size
        sums = np.add.reduceat(images, edges[:-1], axis=axis)
        images = sums / np.expand_dims(np.diff(edges), (0, 3 - axis))
    return images
