"""Read a directory of documents. Each .txt file becomes a row with one text cell, labelled by its subdirectory."""

import numpy as np

from knn_cli.errors import format_list
from knn_cli.io import arrow, stream
from knn_cli.io.file_labels import decode_path, label_by_directory_first, read_labels
from knn_cli.io.source import FileFormat, Source
from knn_cli.io.table import Table
from knn_cli.messages import Message
from knn_cli.utils import resources
from knn_cli.utils.arrays import sample_indices

SAMPLE_FILE_COUNT = 9
SAMPLE_BYTES = 8192
MIN_LETTER_FRACTION = 0.7
DELIMITERS = "\t;,| "
MEMORY_CHECK_INTERVAL = 1000  # files
LARGE_FILE_BYTES = 1 << 16  # Memory is also checked after each file above this size.


def _list_documents(source: Source) -> list[str]:
    """Return the names of the .txt files. Top-level files, such as a README, are excluded if labels are needed."""
    names = [name for name in source.files if name.lower().endswith(".txt")]
    return [name for name in names if "/" in name] if source.hints.needs_label else names


def _matches_source(source: Source) -> bool:
    """Return True if most files are prose. Any other directory of .txt files is a partitioned table."""
    names = _list_documents(source)
    if 2 * len(names) <= len(source.files) or source.options.sep or source.options.header:
        return False
    accepts_whole_lines = source.hints.accepts_whole_lines
    if not source.hints.needs_label:
        return accepts_whole_lines
    prefixes = [source.open_text(names[index]).prefix for index in sample_indices(len(names), SAMPLE_FILE_COUNT)]
    # For a model with one text feature, a single line is a document however few letters it has.
    document_count = sum(
        _is_prose(prefix) or (accepts_whole_lines and b"\n" not in prefix.strip()) for prefix in prefixes
    )
    return 2 * document_count > len(prefixes)


def _is_prose(prefix: bytes) -> bool:
    """Return True if the text is mostly letters, and no delimiter splits all its lines into equally many cells."""
    lines = [line for line in prefix[:SAMPLE_BYTES].decode(errors="ignore").split("\n") if line.strip()]
    characters = "".join("".join(lines).split())
    letter_count = sum(character.isalpha() or not character.isascii() for character in characters)
    if letter_count < MIN_LETTER_FRACTION * len(characters):
        return False
    complete_lines = lines[:-1] if len(prefix) > SAMPLE_BYTES else lines
    count_sets = [{line.strip().count(delimiter) for line in complete_lines} for delimiter in DELIMITERS]
    if len(lines) == 1 and lines[0].isascii() and " " not in lines[0]:
        return not any(map(any, count_sets))  # With a delimiter, it is a single table row.
    has_constant_count = any(len(counts) == 1 and 0 not in counts for counts in count_sets)
    return len(complete_lines) <= 1 or not has_constant_count


def _read_texts(source: Source, names: list[str]) -> arrow.StringArray:
    texts = []
    total_bytes = 0
    for name in names:
        text = source.open_text(name).read_all().text.strip()
        texts.append(text)
        total_bytes += len(text)
        if len(texts) % MEMORY_CHECK_INTERVAL == 0 or len(text) > LARGE_FILE_BYTES:
            resources.require_memory(stream.MEMORY_PER_BYTE * total_bytes, source.name)
    offsets = np.cumsum([0, *map(len, texts)])
    return arrow.to_text(arrow.from_offsets(b"".join(texts), offsets))


def _read_table(source: Source) -> Table:
    names = _list_documents(source)
    text_cells = _read_texts(source, names)
    labels = read_labels(source, names, label_by_directory_first, "spam_45.txt")
    label_cells = arrow.from_strings([""] * len(names)) if labels.cells is None else labels.cells
    warnings: list[Message] = list(labels.warnings)
    if skipped_names := sorted(source.files.keys() - names):
        warnings.append(f"{source.name}: skipped {format_list(skipped_names, 5)} (not a .txt file of a class).")
    return Table(
        source.name,
        [text_cells, label_cells],
        np.zeros(len(names), np.int64),
        FORMAT.name,
        names=("text", "label") if source.hints.needs_label else None,
        declared_types={0: "text"},
        exact_columns=frozenset([1] if labels.is_exact else []),
        warnings=tuple(warnings),
        files=tuple(decode_path(name, source.options.encoding) for name in names),
    )


FORMAT = FileFormat("text files", _matches_source, _read_table, accepts_directories=True)
