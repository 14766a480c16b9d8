"""Format each query's voting neighbours as a table cell or a JSON list, a whole column at a time."""

import numpy as np

from knn_cli.analysis.voters import Voters
from knn_cli.cli.report.explanation_columns import join_items
from knn_cli.cli.report.json_columns import format_json_cells, format_json_floats, format_json_lists, prefix_json_keys
from knn_cli.cli.report.output import to_json
from knn_cli.cli.report.predictions import round_significant
from knn_cli.cli.report.row_names import build_row_names
from knn_cli.io import arrow
from knn_cli.model.predictor import Predictor
from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.dataset import Dataset
from knn_cli.utils.arrays import Array


def format_voter_names(model: Predictor, row_indices: Array) -> arrow.StringArray:
    """Return one cell of names per query. `row_indices` has shape (query_count, max_count), and is padded with -1."""
    is_voter = row_indices >= 0
    names = build_row_names(_take_metadata(model, row_indices[is_voter]))
    return join_items(arrow.combine_chunks(arrow.to_text(names)), is_voter, ", ")


def format_voter_lists(model: Predictor, voters: Voters) -> arrow.StringArray:
    """Return one JSON list of objects per query."""
    dataset = _take_metadata(model, voters.row_indices)
    if model.schema.classes:
        json_classes = arrow.from_strings([to_json(name) for name in model.schema.classes])
        labels = arrow.take_rows(json_classes, voters.targets.astype(np.intp))
    else:
        labels = format_json_floats(voters.targets.astype(np.float64))
    json_sources = arrow.from_strings([to_json(source) for source in dataset.sources])
    columns = [] if dataset.ids is None else [("id", format_json_cells(dataset.ids))]
    columns += [
        ("source", arrow.take_rows(json_sources, dataset.source_indices)),
        ("line", arrow.to_text(dataset.line_numbers)),
        ("label", labels),
        ("distance", format_json_floats(round_significant(voters.distances, 12))),
        ("weight", format_json_floats(voters.weights.round(9))),
        ("count", arrow.to_text(voters.row_counts.astype(np.int64))),
    ]
    return format_json_lists(["{", *prefix_json_keys(columns), "}"], voters.compute_offsets())


def _take_metadata(model: Predictor, row_indices: Array) -> Dataset:
    """Return training rows, without copying their features if they are in memory."""
    if isinstance(model, TrainingSet):
        return model.dataset.without_features().take(row_indices)
    return model.take_rows(row_indices)
