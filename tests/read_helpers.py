"""Load a file as training data, and expose the result as plain Python values."""

import math
from dataclasses import fields
from pathlib import Path

from knn_cli.io.options import FileOptions
from knn_cli.loading.training import ReadingOptions, read_training_data
from knn_cli.messages import render
from knn_cli.schema.options import FEATURE_TYPES_BY_OPTION, ColumnOptions
from knn_cli.utils.parallel import ExecutionContext


class LoadedFile:
    """`content` is a Path, or the text or bytes for a file named `data`. `options` are file and column options."""

    def __init__(self, content, regress=False, **options):
        if isinstance(content, Path):
            path = content
        else:
            path = Path("data")
            path.write_bytes(content if isinstance(content, bytes) else content.encode())
        file_options = {field.name: options.pop(field.name) for field in fields(FileOptions) if field.name in options}
        feature_options = {name: options.pop(name) for name in FEATURE_TYPES_BY_OPTION if name in options}
        column_options = ColumnOptions(**options, feature_options=feature_options)
        reading_options = ReadingOptions(column_options, FileOptions(**file_options), regress)
        warnings = []
        self.schema, self.dataset = read_training_data(path, reading_options, ExecutionContext(warn=warnings.append))
        self.warnings = "\n".join(map(render, warnings))
        self.line_numbers = self.dataset.line_numbers.tolist()
        self.feature_names = [feature.name for feature in self.schema.features]

    @property
    def rows(self):
        """A list for each row: its features in file order, None where missing, and then its label."""
        schema = self.schema
        columns = [_decode_values(feature, self.dataset.get_values(schema, feature)) for feature in schema.features]
        labels = _decode_values(schema.label, self.dataset.target)
        return [list(row) for row in zip(*columns, labels)]


def _decode_values(feature, values):
    if feature.categories:
        return [feature.categories[code] if code >= 0 else None for code in values]
    return [None if isinstance(value, float) and math.isnan(value) else value for value in values.tolist()]
