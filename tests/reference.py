"""A plain Python implementation of the distances and the vote, one row at a time. It shares no code with knn_cli.

A row is a list of cells: floats (NaN for missing), strings (categories), and the cell classes below.
"""

import math
import statistics
import unicodedata
from collections import Counter
from datetime import UTC, datetime
from itertools import groupby, pairwise
from typing import NamedTuple

TIE_TOLERANCE = 1e-9
UNIFORM_STANDARD_DEVIATION = {"minmax": math.sqrt(1 / 12), "zscore": 1}
EARTH_RADIUS_KM = 6371.0088


class DateCell(NamedTuple):
    iso: str | None

    def to_coordinates(self):
        if not self.iso:
            return [math.nan]
        moment = datetime.fromisoformat(self.iso)
        return [moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()]


class OrderedCell(NamedTuple):
    value: str | None
    levels: list

    def to_coordinates(self):
        return [float(self.levels.index(self.value)) if self.value else math.nan]


class LocationCell(NamedTuple):
    latitude: float
    longitude: float

    def to_coordinates(self):
        """Return Cartesian coordinates in km."""
        if math.isnan(self.latitude + self.longitude):
            return [math.nan] * 3
        latitude = math.radians(self.latitude)
        longitude = math.radians((self.longitude + 180) % 360 - 180)
        axis_distance = 0 if abs(self.latitude) == 90 else EARTH_RADIUS_KM * math.cos(latitude)
        height = EARTH_RADIUS_KM * math.sin(latitude)
        return [axis_distance * math.cos(longitude), axis_distance * math.sin(longitude), height]


class VectorCell(NamedTuple):
    values: list | None
    length: int

    def to_coordinates(self):
        return list(self.values or [math.nan] * self.length)


class TextCell(NamedTuple):
    text: str | None

    def count_terms(self):
        """Return the counts of words, their trigrams, symbols, and the unigrams and bigrams of unspaced scripts."""
        term_counts = Counter()
        text = "".join(char for char in self.text or "" if "VARIATION SELECTOR" not in unicodedata.name(char, ""))
        for character_class, characters in groupby(unicodedata.normalize("NFKC", text).casefold(), _classify_character):
            token = "".join(characters)
            if character_class == "letter":
                trigrams = [f" {token} "[start : start + 3] for start in range(len(token))]
                term_counts.update([("word", token), *trigrams])
            elif character_class:
                term_counts.update(token)
            if character_class == "unspaced":
                term_counts.update(map("".join, pairwise(token)))
        return term_counts


def _classify_character(character):
    category = unicodedata.category(character)
    if category[0] in "LNM":
        return "unspaced" if unicodedata.name(character).startswith(("CJK", "HIRAGANA", "THAI")) else "letter"
    return "symbol" if category in ("Sc", "So") else None


def is_tied(left, right):
    return abs(left - right) <= TIE_TOLERANCE * max(left, right)


def _get_coordinates(cell):
    return cell.to_coordinates() if isinstance(cell, tuple) else [cell]


class NumericEncoder:
    """A feature of one or more axes. A cell is encoded as a dict from axis to value, and divided by `spread`."""

    def __init__(self, cells, scale):
        self.medians = [
            statistics.median([value for value in column if not math.isnan(value)] or [0.0])
            for column in zip(*map(_get_coordinates, cells))
        ]
        columns = list(zip(*(self.encode_cell(cell).values() for cell in cells)))
        self.minimum = 0
        self.mean = 0
        self.spread = 1
        if scale != "none" and len(columns) > 1:
            self.spread = math.hypot(*map(statistics.pstdev, columns)) / UNIFORM_STANDARD_DEVIATION[scale]
        elif scale != "none":
            self.minimum = min(columns[0])
            shifted_values = [value - self.minimum for value in columns[0]]
            self.mean = 0 if scale == "minmax" else statistics.fmean(shifted_values)
            self.spread = max(shifted_values) if scale == "minmax" else statistics.pstdev(shifted_values)

    def encode_cell(self, cell):
        return {
            axis: median if math.isnan(value) else value
            for axis, (value, median) in enumerate(zip(_get_coordinates(cell), self.medians))
        }

    def compute_differences(self, left, right):
        return [abs(left.get(axis, 0) - right.get(axis, 0)) for axis in left | right]


class CategoryEncoder:
    def __init__(self, cells, scale):
        self.spread = int(scale == "none" or len(set(cells)) > 1)

    def encode_cell(self, cell):
        return cell

    def compute_differences(self, left, right):
        return [left != right]


class TfIdfEncoder(NumericEncoder):
    """A text is a unit vector with one axis per term. An empty text has the axis None."""

    minimum = 0
    mean = 0

    def __init__(self, cells, scale):
        document_counts = Counter(term for cell in cells for term in cell.count_terms())
        self.idfs = {term: math.log((1 + len(cells)) / (1 + count)) + 1 for term, count in document_counts.items()}
        self.unseen_idf = math.log(1 + len(cells)) + 1
        self.spread = 1
        if scale != "none":
            points = [self.encode_cell(cell) for cell in cells]
            axes = [*document_counts, None]
            variance = sum(statistics.pvariance([point.get(axis, 0.0) for point in points]) for axis in axes)
            self.spread = math.sqrt(variance) / UNIFORM_STANDARD_DEVIATION[scale] if variance > 1e-12 else 0

    def encode_cell(self, cell):
        weights = {
            term: (1 + math.log(count)) * self.idfs.get(term, self.unseen_idf)
            for term, count in cell.count_terms().items()
        }
        norm = math.sqrt(math.fsum(weight**2 for weight in weights.values()))
        return {term: weight / norm for term, weight in weights.items()} or {None: 1.0}


def _fit_encoder(cells, scale):
    if isinstance(cells[0], TextCell):
        return TfIdfEncoder(cells, scale)
    if isinstance(cells[0], str):
        return CategoryEncoder(cells, scale)
    return NumericEncoder(cells, scale)


class ReferenceVoter(NamedTuple):
    distance: float
    label: object
    weight: float


class ReferenceModel:
    def __init__(
        self,
        rows,
        labels,
        k=3,
        metric="euclidean",
        p=2,
        scale=None,
        weights="uniform",
        factors=None,
        balance=False,
        threshold=None,
    ):
        self.rows = rows
        self.labels = list(labels)
        self.k = k
        self.metric = metric
        self.p = {"euclidean": 2, "manhattan": 1, "chebyshev": math.inf}.get(metric, p)
        self.scale = scale or ("none" if metric in ("cosine", "pearson") else "minmax")
        self.weights = weights
        self.balance = balance
        self.threshold = threshold or {}
        self.features = []  # (column_index, encoder, scale_factor) of each column that varies
        for column_index, cells in enumerate(zip(*rows)):
            encoder = _fit_encoder(cells, self.scale)
            if encoder.spread:
                feature_weight = 1 if factors is None else factors[column_index]
                self.features.append((column_index, encoder, feature_weight / encoder.spread))
        self.points = [self.encode_row(row) for row in rows]

    def encode_row(self, row):
        return [encoder.encode_cell(row[column_index]) for column_index, encoder, _ in self.features]

    def _compute_unit_vector(self, point):
        """Return the scaled point's direction, or None if it has none."""
        values = {
            (column_index, axis): (value - encoder.minimum - encoder.mean) * factor
            for (column_index, encoder, factor), encoded_cell in zip(self.features, point)
            for axis, value in encoded_cell.items()
        }
        zero_threshold = 1e-12 * max(*map(abs, values.values()), 0 if self.scale == "none" else 1)
        if self.metric == "pearson":
            mean = statistics.fmean(values.values())
            values = {axis: value - mean for axis, value in values.items()}
        if max(map(abs, values.values())) <= zero_threshold:
            return None
        norm = math.hypot(*values.values())
        return {axis: value / norm for axis, value in values.items()}

    def compute_distance(self, point, query_point):
        """Return the distance between two results of `encode_row`."""
        if self.metric in ("cosine", "pearson"):
            return self._compute_angular_distance(point, query_point)
        differences = [
            difference * factor
            for (_, encoder, factor), left, right in zip(self.features, point, query_point)
            for difference in encoder.compute_differences(left, right)
        ]
        max_difference = max(differences, default=0)
        if max_difference == 0 or self.p == math.inf:
            return max_difference
        power_sum = math.fsum((difference / max_difference) ** self.p for difference in differences)
        return max_difference * power_sum ** (1 / self.p)

    def _compute_angular_distance(self, point, query_point):
        left = self._compute_unit_vector(point)
        right = self._compute_unit_vector(query_point)
        if left is None or right is None:
            return 0.0 if left is right else 1.0
        distance = math.fsum((left.get(axis, 0) - right.get(axis, 0)) ** 2 for axis in left | right) / 2
        return 0.0 if distance < 1e-14 else distance

    def find_voters(self, query, excluded_indices=()):
        """Return the k nearest rows and those tied with the k-th, with vote weights that sum to 1."""
        query_point = self.encode_row(query)
        candidates = [
            ReferenceVoter(self.compute_distance(point, query_point), label, 1)
            for row_index, (point, label) in enumerate(zip(self.points, self.labels))
            if row_index not in excluded_indices
        ]
        kth_distance = sorted(voter.distance for voter in candidates)[self.k - 1]
        tied_voters = [voter for voter in candidates if is_tied(voter.distance, kth_distance)]
        voters = [
            voter for voter in candidates if voter.distance < kth_distance and not is_tied(voter.distance, kth_distance)
        ]
        tied_weight = (self.k - len(voters)) / len(tied_voters)
        voters += [voter._replace(weight=tied_weight) for voter in tied_voters]
        if self.weights == "distance":
            exact_matches = [voter for voter in voters if voter.distance == 0]
            voters = exact_matches or [voter._replace(weight=voter.weight / voter.distance) for voter in voters]
        if self.weights == "exponential":
            min_distance = min(voter.distance for voter in voters)
            voters = [
                voter._replace(weight=voter.weight * math.exp(max(min_distance - voter.distance, -700)))
                for voter in voters
            ]
        if self.balance:
            class_sizes = Counter(self.labels)
            voters = [voter._replace(weight=voter.weight / class_sizes[voter.label]) for voter in voters]
        total_weight = sum(voter.weight for voter in voters)
        return [voter._replace(weight=voter.weight / total_weight) for voter in voters]

    def predict_vote(self, query, excluded_indices=()):
        """Return the predicted label and a dict of class probabilities. The lowest label wins a complete tie."""
        voters = self.find_voters(query, excluded_indices)
        probabilities = dict.fromkeys(sorted(set(self.labels)), 0.0)
        for voter in voters:
            probabilities[voter.label] += voter.weight
        for label, threshold in self.threshold.items():
            if probabilities[label] > threshold or is_tied(probabilities[label], threshold):
                return label, probabilities
        voters = [voter for voter in voters if voter.label not in self.threshold]
        max_probability = max(probabilities[voter.label] for voter in voters)
        voters = [voter for voter in voters if is_tied(probabilities[voter.label], max_probability)]
        min_distance = min(voter.distance for voter in voters)
        return min(voter.label for voter in voters if is_tied(voter.distance, min_distance)), probabilities

    def predict_mean(self, query, excluded_indices=()):
        return sum(voter.label * voter.weight for voter in self.find_voters(query, excluded_indices))
