"""Vectorized parsing of one column's cells, as numbers or as distinct texts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from knn_cli.io import arrow
from knn_cli.io.number_formats import FULLWIDTH_DIGIT, PADDED_ZERO, PLAIN_STYLE, NumberStyle, parse_affixes
from knn_cli.io.table import Cells, LazyColumn, Table
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.columns.vocabulary import BOOLEANS, PLAIN_NUMBER
from knn_cli.utils.arrays import CACHE_ELEMENT_COUNT, Array, iterate_slices, mask_with_nan, sample_indices

PROBE_ROW_COUNT = 128  # A failing cast is slow, so it is tried on this many cells first.
AFFIX_SAMPLE_SIZE = 40
MIN_CODE_LENGTH = 5

# The numbers, of shape (row_count,) with NaN where a cell has none, and the sorted indices of the invalid cells,
# which hold neither a number nor a missing marker.
type ParsedNumbers = tuple[Array, Array]


class ColumnCells:
    """One column's cells, with its missing markers. Each conversion is computed once and cached."""

    def __init__(self, cells: Cells, missing_markers: MissingMarkers, is_duration: bool = False) -> None:
        self.cells = cells
        self.missing_markers = missing_markers
        self.is_duration = is_duration  # True if the file stores a duration type, and `cells` are seconds
        self.has_cached_plain_numbers = False
        self._has_cached_dictionary = False
        self._numbers_by_style: dict[NumberStyle, ParsedNumbers] = {}

    def __len__(self) -> int:
        return len(self.cells)

    def get_text(self, row_index: int) -> str:
        """Return one cell as trimmed text."""
        return arrow.to_text(self.cells[row_index : row_index + 1])[0].as_py().strip()

    def select_rows(self, row_indices: Array | slice) -> ColumnCells:
        cells = self.cells[row_indices] if isinstance(row_indices, slice) else arrow.take_rows(self.cells, row_indices)
        return ColumnCells(cells, self.missing_markers, self.is_duration)

    @cached_property
    def trimmed_texts(self) -> arrow.StringArray:
        return pc.utf8_trim_whitespace(arrow.to_text(self.cells))

    @cached_property
    def missing_mask(self) -> Array:
        """True for each cell that equals a missing marker, as text or as a plain number."""
        mask = self.is_in(self.missing_markers.markers)
        if len(_parse_numeric_markers(self.missing_markers.added, PLAIN_STYLE)):
            is_number = arrow.match_regex(self.trimmed_texts, f"^{PLAIN_NUMBER.pattern}$")
            numbers = arrow.to_floats(arrow.replace_cells(self.trimmed_texts, ~is_number, "nan"))
            mask = mask | find_numeric_markers(numbers, self.missing_markers, PLAIN_STYLE)
        return mask

    def is_in(self, lower_case_texts: Sequence[str]) -> Array:
        """Return a mask of the cells that equal one of the texts, ignoring case and surrounding whitespace."""
        value_set = _build_value_set(tuple(lower_case_texts))
        return arrow.to_numpy(pc.is_in(pc.utf8_lower(self.trimmed_texts), value_set=value_set))

    @cached_property
    def dictionary_encoding(self) -> tuple[ColumnCells, Array]:
        """The distinct cells, and each row's index among them."""
        self._has_cached_dictionary = True
        if arrow.is_list_array(self.cells):  # Arrow cannot hash lists.
            return ColumnCells(self.trimmed_texts, self.missing_markers).dictionary_encoding
        if isinstance(self.cells, np.ndarray):
            arrow_values, codes = arrow.dictionary_encode(arrow.from_numpy(self.cells))
            values = arrow.to_numpy(arrow_values)
        else:
            values, codes = arrow.dictionary_encode(self.cells)
        return ColumnCells(values, self.missing_markers, self.is_duration), codes

    @cached_property
    def plain_numbers(self) -> Array | None:
        """The numbers, NaN where missing, if the cells are all float literals or all booleans. Otherwise None."""
        self.has_cached_plain_numbers = True
        if isinstance(self.cells, np.ndarray):
            return self.cells
        if arrow.is_list_array(self.cells):
            return None
        numbers = _try_cast(self.cells)
        if numbers is None and self._may_be_plain_numbers():
            numbers = _try_cast(arrow.replace_cells(self.trimmed_texts, self.missing_mask, "nan"))
            if numbers is None:
                numbers = self._parse_booleans()
        if numbers is None:
            return None
        has_nan_value = "nan" in self.missing_markers.removed and (np.isnan(numbers) & ~self.missing_mask).any()
        return None if has_nan_value else numbers

    def cache_plain_numbers(self, numbers: Array | None) -> None:
        """Set `plain_numbers` to a result that the caller already has, so that the cells are not parsed again."""
        self.plain_numbers = numbers
        self.has_cached_plain_numbers = True

    def _may_be_plain_numbers(self) -> bool:
        """Return False if the first cells of a long column already rule out plain numbers."""
        return len(self) <= PROBE_ROW_COUNT or self.select_rows(np.arange(PROBE_ROW_COUNT)).plain_numbers is not None

    def _parse_booleans(self) -> Array | None:
        """Return true and false as 1 and 0, or None if a non-missing cell is anything but those four."""
        texts = arrow.replace_cells(self.trimmed_texts, self.missing_mask, "nan")
        for word, digit in BOOLEANS.items():
            texts = arrow.replace_cells(texts, self.is_in([word]), digit)
        numbers = _try_cast(texts)
        if numbers is None or ((numbers != 0) & (numbers != 1) & ~self.missing_mask).any():
            return None
        return numbers

    def parse_numbers(self, style: NumberStyle) -> ParsedNumbers:
        """Return the numbers, NaN where there is none, and the indices of the invalid cells."""
        if style not in self._numbers_by_style:
            numbers, invalid_indices = self._parse_in_style(style)
            if self.missing_markers.added:
                numbers = mask_with_nan(numbers, find_numeric_markers(numbers, self.missing_markers, style))
            self._numbers_by_style[style] = numbers, invalid_indices
        return self._numbers_by_style[style]

    def parse_numbers_in_any_style(self, base_style: NumberStyle, decimal_marks: str) -> ParsedNumbers:
        """Parse each cell with or without the affixes of `base_style`, by the first of `decimal_marks` that fits."""
        first_style, *fallback_styles = _list_style_variants(base_style, decimal_marks)
        numbers, invalid_indices = self.parse_numbers(first_style)
        for style in fallback_styles:
            if not len(invalid_indices):
                break
            recovered_numbers, remaining_indices = self.select_rows(invalid_indices).parse_numbers(style)
            numbers = numbers.copy()
            numbers[invalid_indices] = recovered_numbers
            invalid_indices = invalid_indices[remaining_indices]
        return numbers, invalid_indices

    def parse_remaining_booleans(self, numbers: Array, invalid_indices: Array) -> ParsedNumbers:
        """Parse true and false among `invalid_indices` as 1 and 0, as they would be in a batch of their own."""
        for word, digit in BOOLEANS.items():
            if not len(invalid_indices):
                break
            is_word = self.select_rows(invalid_indices).is_in([word])
            if is_word.any():
                numbers = numbers.copy()
                numbers[invalid_indices[is_word]] = float(digit)
                invalid_indices = invalid_indices[~is_word]
        return numbers, invalid_indices

    def _parse_in_style(self, style: NumberStyle) -> ParsedNumbers:
        """Parse the cells by the fastest method that applies."""
        if (style == PLAIN_STYLE or isinstance(self.cells, np.ndarray)) and self.plain_numbers is not None:
            return self.plain_numbers, np.empty(0, np.intp)
        if self._has_cached_dictionary:
            values, codes = self.dictionary_encoding
            numbers, invalid_codes = values.parse_numbers(style)
            return numbers[codes], np.flatnonzero(np.isin(codes, invalid_codes))
        is_bare_comma_style = style == NumberStyle(",") and not arrow.is_list_array(self.cells)
        if is_bare_comma_style and not arrow.contains_substring(self.cells, "."):
            point_cells = ColumnCells(pc.replace_substring(self.cells, ",", "."), self.missing_markers)
            if point_cells.plain_numbers is not None:
                return point_cells.plain_numbers, np.empty(0, np.intp)
        return self._parse_with_regex(style)

    def _parse_with_regex(self, style: NumberStyle) -> ParsedNumbers:
        texts = self.trimmed_texts
        is_number = arrow.match_regex(texts, style.pattern) | self.missing_mask
        if not is_number.all():
            is_fullwidth = arrow.match_regex(texts, FULLWIDTH_DIGIT)
            if is_fullwidth.any():
                texts = pc.if_else(arrow.from_numpy(is_fullwidth), pc.utf8_normalize(texts, "NFKC"), texts)
                is_number = arrow.match_regex(texts, style.pattern)
        if not is_number.all():
            is_number = is_number | arrow.match_regex(arrow.to_text(self.cells), PADDED_ZERO)
        is_number = is_number & ~self.missing_mask
        numbers = _convert_formatted_numbers(arrow.replace_cells(texts, ~is_number, "0"), style)
        return np.where(is_number, numbers, np.nan), np.flatnonzero(~is_number & ~self.missing_mask)

    @cached_property
    def may_be_codes(self) -> bool:
        """True if the non-missing cells are digit strings of one length, which is at least `MIN_CODE_LENGTH`."""
        if isinstance(self.cells, np.ndarray) or arrow.is_list_array(self.cells) or not len(self):
            return False
        probe_texts = (cell.as_py().strip() for cell in self.cells[:PROBE_ROW_COUNT])
        first_text = next((text for text in probe_texts if not self.missing_markers.is_marker(text)), "")
        if not first_text and not self.missing_mask.all():
            first_text = self.get_text(int(np.argmin(self.missing_mask)))
        if len(first_text) < MIN_CODE_LENGTH or not first_text.isdigit():
            return False
        has_same_length = arrow.get_byte_lengths(self.trimmed_texts) == len(first_text)
        is_code = has_same_length & arrow.to_numpy(pc.ascii_is_decimal(self.trimmed_texts))
        return bool(is_code.all() or (is_code | self.missing_mask).all())

    @property
    def may_be_integer_dates(self) -> bool:
        """True if every number is in the range of dates like 20210131."""
        if self.plain_numbers is None or self.is_duration:
            return False
        numbers, _ = self.parse_numbers(PLAIN_STYLE)
        return are_in_date_range(numbers[:PROBE_ROW_COUNT]) and are_in_date_range(numbers)

    @property
    def has_leading_zero(self) -> bool:
        starts_with_zero = arrow.to_numpy(pc.starts_with(self.trimmed_texts, "0"))
        return bool((starts_with_zero & ~self.missing_mask).any())

    @cached_property
    def number_affixes(self) -> tuple[str, str]:
        """The most common prefix and suffix in a sample of the numbers, such as a currency or a unit."""
        if self.plain_numbers is not None:
            return "", ""
        sample = self.select_rows(sample_indices(len(self), AFFIX_SAMPLE_SIZE))
        affix_counts = Counter(map(parse_affixes, sample.trimmed_texts.to_pylist()))
        return next((affixes for affixes, _ in affix_counts.most_common() if affixes), ("", ""))

    @cached_property
    def decimal_marks(self) -> str:
        """The decimal mark under which the most cells are numbers: ".", "," or, in a tie, ".,"."""
        match_counts = {
            mark: arrow.match_regex(self.trimmed_texts, NumberStyle(mark, *self.number_affixes).pattern).sum()
            for mark in ".,"
        }
        max_count = max(match_counts.values())
        return "".join(mark for mark, count in match_counts.items() if count == max_count)

    def find_number_with_separator(self, separators: str) -> str | None:
        """Return the first cell that has one of `separators` between two digits, or None."""
        row_indices = np.flatnonzero(arrow.match_regex(self.trimmed_texts, f"[0-9][{separators}][0-9]"))
        return self.get_text(row_indices[0]) if len(row_indices) else None

    def find_ambiguous_numbers(self, separator: str) -> Array:
        """Return the indices of numbers like 1,234, whose only `separator` could mark decimals or thousands."""
        if isinstance(self.cells, np.ndarray):
            return np.empty(0, np.intp)
        pattern = f"^[^0-9.,]*[1-9][0-9]{{0,2}}[{separator}][0-9]{{3}}[^0-9.,]*$"
        return np.flatnonzero(arrow.match_regex(self.trimmed_texts, pattern))


class TableCells(dict[int, ColumnCells]):
    """A table's columns, by training column index. Each is converted on first use, so unused ones may have any type."""

    def __init__(
        self, table: Table, missing_markers: MissingMarkers, column_map: Mapping[int, int] | None = None
    ) -> None:
        """`column_map` maps a training column index, which `missing_markers` also uses, to an index in `table`."""
        self.table = table
        self.missing_markers = missing_markers
        self._column_map = column_map

    def __missing__(self, column_index: int) -> ColumnCells:
        table_index = column_index if self._column_map is None else self._column_map[column_index]
        column = self.table.columns[table_index]
        is_duration = isinstance(column, LazyColumn) and pa.types.is_duration(column.arrow_array.type)
        missing_markers = self.missing_markers.for_column(column_index)
        cells = ColumnCells(self.table.get_cells(table_index), missing_markers, is_duration)
        return self.setdefault(column_index, cells)

    def with_missing_markers(self, missing_markers: MissingMarkers) -> TableCells:
        """Return the same table under `missing_markers`, reusing the columns whose markers are unchanged."""
        table_cells = TableCells(self.table, missing_markers, self._column_map)
        for column_index, cells in self.items():
            if cells.missing_markers.markers == missing_markers.for_column(column_index).markers:
                table_cells[column_index] = cells
        return table_cells


def are_in_date_range(numbers: Array) -> bool:
    """Return True if each number is NaN, or as YYYYMMDD has a year from 1600 to 2299 or a sentinel year."""
    if len(numbers) and numbers[0] < 1_01_01:  # This rejects most columns, which matters in a wide table.
        return False
    is_date = (numbers >= 1600_01_01) & (numbers <= 2299_12_31)
    is_sentinel = (numbers == 1_01_01) | ((numbers >= 9999_01_01) & (numbers <= 9999_99_99))
    return bool((is_date | is_sentinel | np.isnan(numbers)).all())


def infer_decimal_mark(columns: Iterable[ColumnCells]) -> str | None:
    """Return the decimal mark of these numeric columns, or None if all are ambiguous or they disagree."""
    decimal_marks = {cells.decimal_marks for cells in columns} - {".,"}
    return decimal_marks.pop() if len(decimal_marks) == 1 else None


def find_numeric_markers(numbers: Array, missing_markers: MissingMarkers, style: NumberStyle) -> Array:
    """Return a mask of the numbers that equal an added marker, parsed in `style` and at the column's precision."""
    marker_values = _parse_numeric_markers(missing_markers.added, style)
    with np.errstate(over="ignore"):
        is_rounded_marker = np.isin(numbers, marker_values.astype(np.float32))
    is_marker = np.isin(numbers, marker_values)
    if is_rounded_marker.any() and is_single_precision(numbers):
        return is_marker | is_rounded_marker
    return is_marker


def is_single_precision(numbers: Array) -> bool:
    """Return True if the numbers are float32, or include a fraction and were evidently widened from float32."""
    if numbers.dtype != np.float64:
        return numbers.dtype == np.float32
    with np.errstate(over="ignore"):
        is_lossless = np.array_equal(numbers.astype(np.float32), numbers, equal_nan=True)
    return is_lossless and bool((numbers > np.floor(numbers)).any())


@lru_cache(16)
def _build_value_set(lower_case_texts: tuple[str, ...]) -> arrow.StringArray:
    """Return the texts in both Python's and Arrow's lower case, which differ for a dotted I and a final sigma."""
    arrow_variants = (text.replace("i\u0307", "i").replace("\u03c2", "\u03c3") for text in lower_case_texts)
    return arrow.from_strings([*lower_case_texts, *arrow_variants])


def _try_cast(texts: arrow.StringArray) -> Array | None:
    """Return the texts as float64, or None if one is not a float literal."""
    with suppress(pa.ArrowInvalid):
        if len(texts) <= 8 * PROBE_ROW_COUNT:
            return arrow.to_floats(texts)
        texts[:PROBE_ROW_COUNT].cast(pa.float64())
        numbers = np.empty(len(texts))
        for row_slice in iterate_slices(len(texts), CACHE_ELEMENT_COUNT):  # Chunks reuse memory; new pages are slow.
            numbers[row_slice] = arrow.to_floats(texts[row_slice])
        return numbers
    return None


def _convert_formatted_numbers(texts: arrow.StringArray, style: NumberStyle) -> Array:
    """Return float64 values of texts that are all valid numbers in `style`."""
    separator_replacements = {".": "", ",": "."} if style.decimal == "," else {",": ""}
    replacements = {style.prefix: "", style.suffix: ""} | separator_replacements
    for substring, replacement in replacements.items():
        if substring:
            texts = pc.replace_substring(texts, substring, replacement)
    numbers = _try_cast(pc.ascii_trim_whitespace(texts))
    if numbers is not None:
        return numbers
    # The slower path handles rarer forms: a Unicode minus, accounting parentheses, and spaces between digits.
    texts = arrow.replace_cells(texts, ~arrow.match_regex(texts, "[0-9]"), "0")  # An accounting dash is zero.
    texts = pc.replace_substring_regex(texts, "[−(]", "-")
    return arrow.to_floats(pc.replace_substring_regex(texts, "[^-+0-9.eE]", ""))


@lru_cache(256)
def _list_style_variants(base_style: NumberStyle, decimal_marks: str) -> tuple[NumberStyle, ...]:
    """Return, for each decimal mark in turn, `base_style` without and with its affixes."""
    bare_style = replace(base_style, prefix="", suffix="")
    variants = (replace(style, decimal=mark) for mark in decimal_marks for style in (bare_style, base_style))
    return tuple(dict.fromkeys(variants))


@lru_cache(256)
def _parse_numeric_markers(markers: tuple[str, ...], style: NumberStyle) -> Array:
    """Return the float64 values that the markers have in `style` or with a decimal point."""
    if not markers:
        return np.empty(0)
    # Markers are stored in lower case, and affixes are not.
    style = replace(style, prefix=style.prefix.lower(), suffix=style.suffix.lower())
    # A marker without digits, such as "true" or "$-", matches by its text only.
    numeric_markers = [text for text in markers if "inf" in text or any(map(str.isdigit, text))]
    cells = ColumnCells(arrow.from_strings(numeric_markers), MissingMarkers())
    mark_orders = (style.decimal + ".,", ".")
    numbers = np.concatenate([cells.parse_numbers_in_any_style(style, marks)[0] for marks in mark_orders])
    return numbers[~np.isnan(numbers)]
