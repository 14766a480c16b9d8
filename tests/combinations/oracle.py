"""The expected outcome of a case: the reference's predictions, or the errors with which it must be rejected."""

import math

import numpy as np
import pytest
from scipy import sparse

from knn_cli import KNNClassifier, KNNRegressor
from tests.combinations.generation import LEVELS, SPARSE_COLUMNS
from tests.combinations.writers import to_arrow_table, to_matrix
from tests.reference import DateCell, LocationCell, OrderedCell, ReferenceModel, TextCell, VectorCell

CELL_CONVERTERS = {
    "number": lambda cell: math.nan if cell is None else float(cell),
    "category": lambda cell: cell or "",
    "date": lambda cell: DateCell(cell and cell.isoformat()),
    "ordered": lambda cell: OrderedCell(cell, LEVELS),
    "place": lambda cell: LocationCell(*cell or (math.nan, math.nan)),
    "vector": lambda cell: VectorCell(cell, 3),
    "text": TextCell,
}
TOO_FEW_ROWS = r"\bk\b|one row"


class PrecomputedReference(ReferenceModel):
    """The reference's vote, where a query is its list of distances to the rows."""

    def __init__(self, labels, **settings):
        super().__init__([], labels, **settings)
        self.points = range(len(labels))

    def encode_row(self, query):
        return query

    def compute_distance(self, row, query):
        return query[row]


class Oracle:
    """The reference has no learned metric, so those distances come from an estimator fitted on the reversed rows."""

    def __init__(self, case, factors=None):
        self.case = case
        labels = [row.label for row in case.rows]
        vote_settings = _select_settings(case, "weights", "balance", "threshold")
        if case.metric == "learned":
            vote_settings.setdefault("weights", "exponential")
            self._learned = create_estimator(case).fit(to_python_input(case, case.rows[::-1]), labels[::-1])
        else:
            rows = [to_reference_cells(case, row) for row in case.rows]
            distance_settings = _select_settings(case, "metric", "p", "scale")
            self.reference = ReferenceModel(rows, labels, factors=factors, **distance_settings)
        self.voting = PrecomputedReference(labels, k=case.k, **vote_settings)

    def compute_distances(self, query):
        """Return the distance from `query` to each training row, in row order."""
        if self.case.metric == "learned":
            distances, indices = self._learned.kneighbors(to_python_input(self.case, [query]), len(self.case.rows))
            return distances[0][np.argsort(-indices[0])].tolist()
        point = self.reference.encode_row(to_reference_cells(self.case, query))
        return [self.reference.compute_distance(row, point) for row in self.reference.points]

    def predict(self, query, excluded_indices=()):
        """Return the label or number, and the probabilities by class."""
        distances = self.compute_distances(query)
        if self.case.regress:
            return self.voting.predict_mean(distances, excluded_indices), {}
        return self.voting.predict_vote(distances, excluded_indices)

    def check_prediction(self, query, label, probabilities=None):
        expected_label, expected_probabilities = self.predict(query)
        assert_labels_equal(self.case, label, expected_label)
        if probabilities is not None:
            actual = {normalize_label(name): float(value) for name, value in probabilities.items()}
            expected = {normalize_label(name): value for name, value in expected_probabilities.items()}
            assert actual == pytest.approx(expected, abs=2e-6)

    def check_records(self, records):
        """Check the JSON records of `predict` for the case's queries."""
        for query, record in zip(self.case.queries, records, strict=True):
            self.check_prediction(query, record["label"], record.get("shares"))


def _select_settings(case, *names):
    return {name: case.settings[name] for name in names if name in case.settings}


def assert_labels_equal(case, actual, expected):
    if case.regress:
        assert float(actual) == approximate(expected)
    else:
        assert normalize_label(actual) == normalize_label(expected)


def approximate(value):
    return pytest.approx(value, rel=1e-6, abs=1e-7)


def normalize_label(label):
    """Return the label in lower case, because formats spell true and false differently."""
    return str(label).lower()


def to_reference_cells(case, row):
    return [CELL_CONVERTERS[column.feature_type](cell) for column, cell in zip(case.columns, row.cells)]


def to_python_input(case, rows):
    if case.family == "sparse":
        dense_columns = sparse.coo_array(to_matrix(case, rows))
        column_indices = np.array(SPARSE_COLUMNS)[dense_columns.col] - 1
        shape = (len(rows), SPARSE_COLUMNS[-1])
        return sparse.csr_array((dense_columns.data, (dense_columns.row, column_indices)), shape)
    if case.family in ("matrix", "images"):
        return to_matrix(case, rows).reshape(len(rows), -1)
    return to_arrow_table(case, rows, with_label=False)


def create_estimator(case, estimator_class=None):
    columns = {
        "use": case.get_names_of_type("date"),
        "text": case.get_names_of_type("text"),
        "categorical": case.get_names_of_type("category"),
    }
    columns["order"] = dict.fromkeys(case.get_names_of_type("ordered"), LEVELS)
    estimator_class = estimator_class or (KNNRegressor if case.regress else KNNClassifier)
    return estimator_class(**case.settings, **{parameter: value for parameter, value in columns.items() if value})


def get_excluded_indices(case, index):
    """Return the indices of the rows that may not vote on the training row at `index`."""
    group = case.rows[index].group if case.has_groups else None
    return {index} | {other for other, row in enumerate(case.rows) if group and row.group == group}


def get_min_voter_count(case):
    return len(case.rows) - max(len(get_excluded_indices(case, index)) for index in range(len(case.rows)))


def get_expected_errors(case, voter_count=None):
    """Return a pattern for each reason to reject the case, if `voter_count` rows can vote on a query."""
    patterns = []
    if case.k > (len(case.rows) if voter_count is None else voter_count):
        patterns.append(TOO_FEW_ROWS)
    if not {row.label for row in case.rows}.issuperset(case.settings.get("threshold", ())):
        patterns.append("threshold")
    if not _can_measure(case):
        patterns.append(case.metric)
    return patterns


def _can_measure(case):
    if case.metric == "learned":
        return len(case.rows) >= 4
    if case.family == "sparse":
        return case.metric == "euclidean" or (case.metric == "cosine" and case.settings.get("scale") != "zscore")
    if case.get_names_of_type("text") and case.metric not in ("euclidean", "cosine"):
        return False
    if case.metric not in ("cosine", "pearson"):
        return True
    scale = case.settings.get("scale", "none")
    features = ReferenceModel([to_reference_cells(case, row) for row in case.rows], [], scale=scale).features
    dimension_count = sum(
        3 if case.columns[index].feature_type in ("vector", "text") else 1 for index, _, _ in features
    )
    min_dimension_count = 3 if case.metric == "pearson" else 2
    return not case.get_names_of_type("category") and dimension_count >= min_dimension_count
