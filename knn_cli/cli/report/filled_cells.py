"""Report which cells were imputed, as a summary or as JSON lines."""

from collections import Counter
from collections.abc import Sequence

from knn_cli.analysis.impute.tables import FilledTable
from knn_cli.cli.report.output import to_json
from knn_cli.errors import format_count, format_list
from knn_cli.messages import quote
from knn_cli.schema.columns.selectors import make_column_names

MAX_LISTED_COLUMNS = 5


def count_filled_cells(partitions: Sequence[FilledTable]) -> Counter[str]:
    """Return the number of filled cells by column name."""
    counts = Counter[str]()
    for table, cells_by_column, _ in partitions:
        column_names = make_column_names(table.names, table.column_count)
        counts.update({column_names[index]: len(cells.row_indices) for index, cells in cells_by_column.items()})
    return counts


def format_summary(partitions: Sequence[FilledTable], k: int) -> str:
    counts = count_filled_cells(partitions)
    if not counts:
        return "No cell was filled."
    count_texts = [f"{count:,} in {quote(name)}" for name, count in counts.most_common()]
    columns_text = format_list(count_texts, MAX_LISTED_COLUMNS)
    summary = f"Filled {format_count(counts.total(), 'cell')} from the nearest rows, with k = {k:,}: {columns_text}."
    if mean_count := sum(partition.column_mean_count for partition in partitions):
        summary += (
            f" Of these, {format_count(mean_count, 'cell')} got the column mean (or its median code or commonest "
            "category), since the row shares no feature with a donor."
        )
    return summary


def format_cells_json(partitions: Sequence[FilledTable]) -> bytes:
    """Return one JSON line for each filled cell, in file order."""
    lines = []
    for table, cells_by_column, _ in partitions:
        column_names = make_column_names(table.names, table.column_count)
        entries = sorted(
            (row_index, column_index, text)
            for column_index, cells in cells_by_column.items()
            for row_index, text in zip(cells.row_indices, cells.texts.to_pylist())
        )
        for row_index, column_index, text in entries:
            line_number = int(table.line_numbers[row_index])
            record = {"source": table.source, "line": line_number, "column": column_names[column_index], "value": text}
            lines.append(f"{to_json(record)}\n")
    return "".join(lines).encode()
