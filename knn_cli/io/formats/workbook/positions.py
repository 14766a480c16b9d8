"""Cell positions on a worksheet, and A1 notation."""

type CellPosition = tuple[int, int]  # 0-based (row_index, column_index)
type CellRange = tuple[CellPosition, CellPosition]  # top left and bottom right, inclusive


def format_reference(position: CellPosition) -> str:
    """Return a position in A1 notation."""
    row_index, column_index = position
    letters = ""
    while column_index >= 0:
        letters = chr(ord("A") + column_index % 26) + letters
        column_index = column_index // 26 - 1
    return f"{letters}{row_index + 1}"


def parse_column_letters(letters: bytes) -> int:
    """Return the 1-based column number: 1 for A, and 27 for AA."""
    column_number = 0
    for letter in letters:
        column_number = 26 * column_number + letter - ord("A") + 1
    return column_number
