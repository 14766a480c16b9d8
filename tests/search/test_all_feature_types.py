"""On tables that mix all feature types, every search method agrees with the reference model."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from knn_cli.analysis.plot_data import project_on_principal_axes
from knn_cli.search.methods import SearchMethod
from tests.random_tables import COLUMN_GENERATORS, fit_estimator, predict_leave_one_out
from tests.reference import DateCell, LocationCell, OrderedCell, ReferenceModel, TextCell, VectorCell

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

METHODS = [
    SearchMethod.BRUTE_FORCE,
    SearchMethod.BOX_TREE,
    SearchMethod.TILES,
    SearchMethod.INT8_TILES,
    SearchMethod.INT8_SCAN,
]
LEVELS = ["S", "M", "L", "XL"]
WORDS = [
    "card",
    "Cards",
    "lost",
    "my",
    "PIN",
    "pin!",
    "top-up",
    "a",
    "€5",
    "straße",
    "ＦＥＥ",
    "我的卡",
    "卡丢了",
    "🙂",
    "?!",
]
DATES = ["2021-04-20", "2021-04-21", "2021-04-22", "2021-04-21T02:00:00+02:00", "1969-12-31 23:59:59", None]
LOCATIONS = [(0, 179), (0, -179), (0, 180), (0, -180), (90, 10), (90, 50), (48.1, 11.6), (48.2, 11.6), (math.nan, 3)]


def sample_values(rng, values, size):
    return [values[index] for index in rng.integers(len(values), size=size)]


def generate_text_cells(rng, size, words=WORDS):
    return [
        TextCell(" ".join(sample_values(rng, words, word_count)) or None) for word_count in rng.integers(0, 5, size)
    ]


def generate_vector_cells(rng, size):
    values = (rng.integers(0, 3, (size, 3)) * [1.0, 10, 0] + 1).tolist()
    return [VectorCell(None if index % 9 == 4 else vector, 3) for index, vector in enumerate(values)]


CELL_GENERATORS = {
    **{
        name: lambda rng, size, name=name: COLUMN_GENERATORS[name](rng, size).tolist()
        for name in ("smooth", "grid", "gaps", "constant", "categories", "two far clusters", "outlier", "tiny", "huge")
    },
    "date": lambda rng, size: [DateCell(iso) for iso in [DATES[0], *sample_values(rng, DATES, size - 1)]],
    "ordered": lambda rng, size: [
        OrderedCell(level, LEVELS) for level in ["S", *sample_values(rng, [*LEVELS, None], size - 1)]
    ],
    "location": lambda rng, size: [
        LocationCell(*map(float, location)) for location in [LOCATIONS[0], *sample_values(rng, LOCATIONS, size - 1)]
    ],
    "vector": generate_vector_cells,
    "text": generate_text_cells,
    # Most of these share no term, and so are tied.
    "rare text": lambda rng, size: generate_text_cells(rng, size, [chr(0x4E00 + index) for index in range(4 * size)]),
}
DENSE_TYPES = [name for name in CELL_GENERATORS if "text" not in name]
# An angle is lost in float64's own rounding where one axis is far larger than the others.
ANGULAR_TYPES = ["smooth", "grid", "gaps", "ordered", "vector"]


def build_frame(rows):
    """Return the rows as a data frame, and the estimator parameters that declare its feature types."""
    table = {}
    parameters = {"use": [], "text": [], "place": [], "order": {}}
    for index, cells in enumerate(zip(*rows)):
        name = f"c{index}"
        cell_type = type(cells[0])
        table[name] = [cell[0] for cell in cells] if issubclass(cell_type, tuple) else list(cells)
        if cell_type is LocationCell:
            table[f"{name}east"] = [cell.longitude for cell in cells]
            parameters["place"].append((name, f"{name}east"))
        elif cell_type is OrderedCell:
            parameters["order"][name] = LEVELS
        else:
            parameters["text" if cell_type is TextCell else "use"].append(name)
    return pd.DataFrame(table), {key: value for key, value in parameters.items() if value}


def fit_on_rows(rows, labels, method=None, is_regression=False, factors=None, **options):
    table, parameters = build_frame(rows)
    column_factors = [factors[int(name[1])] for name in table.columns] if factors else None
    estimator = fit_estimator(table, labels, method, is_regression, column_factors, **options, **parameters)
    assert len(estimator.model_.schema.features) == len(rows[0])
    return estimator


def replace_with_unseen_value(cell):
    if isinstance(cell, TextCell):
        return TextCell("qqq zzz")
    return "never seen" if isinstance(cell, str) else cell


@st.composite
def draw_problem(draw, metric, has_text):
    allowed_types = ANGULAR_TYPES if metric in ("cosine", "pearson") else DENSE_TYPES
    column_types = draw(st.lists(st.sampled_from(allowed_types), max_size=4))
    if has_text:
        column_types += draw(st.lists(st.sampled_from(["text", "rare text"]), min_size=1, max_size=2))
    else:
        column_types += ["vector"] if allowed_types is ANGULAR_TYPES else ["date", "ordered", "location", "vector"]
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    row_count = draw(st.sampled_from([12, 40, 150]))
    rows = [
        list(row)
        for row in zip(*(CELL_GENERATORS[name](rng, row_count + 6) for name in draw(st.permutations(column_types))))
    ]
    training_rows = rows[: row_count - row_count // 4] + sample_values(rng, rows[: row_count // 2], row_count // 4)
    unseen_row = [replace_with_unseen_value(cell) for cell in rows[0]]
    factors = st.lists(st.sampled_from([0, 0.5, 1, 3]), min_size=len(column_types), max_size=len(column_types)).filter(
        any
    )
    options = {
        "metric": metric,
        "k": draw(st.sampled_from([1, 2, 3, 7])),
        "scale": draw(st.sampled_from(["minmax", "zscore", "none"])),
        "weights": draw(st.sampled_from(["uniform", "distance"])),
        "factors": draw(st.none() | factors),
    }
    return training_rows, rng.integers(0, 3, row_count), [*rows[row_count:], *training_rows[:2], unseen_row], options


METRIC_CASES = [
    *((metric, True) for metric in ("euclidean", "cosine")),
    *((metric, False) for metric in ("euclidean", "manhattan", "chebyshev", "cosine")),
]


@pytest.mark.parametrize(("metric", "has_text"), METRIC_CASES)
@settings(max_examples=30)
@given(st.data())
def test_labels_probabilities_and_distances(metric, has_text, data):
    training_rows, labels, queries, options = data.draw(draw_problem(metric, has_text))
    reference = ReferenceModel(training_rows, labels.tolist(), **options)
    query_frame = build_frame(queries)[0]
    expected = [reference.predict_vote(query) for query in queries]
    expected_probabilities = [[*probabilities.values()] for _, probabilities in expected]
    leave_one_out_labels = [
        reference.predict_vote(training_rows[index], [index])[0] for index in range(len(training_rows))[-5:]
    ]
    distances = [
        sorted(reference.compute_distance(row, reference.encode_row(query)) for row in reference.points)[:5]
        for query in queries
    ]
    for method in METHODS:
        estimator = fit_on_rows(training_rows, labels, method, **options)
        assert estimator.predict(query_frame).tolist() == [label for label, _ in expected]
        np.testing.assert_allclose(estimator.predict_proba(query_frame), expected_probabilities, atol=1e-7)
        assert estimator.classes_[predict_leave_one_out(estimator.model_).values][-5:].tolist() == leave_one_out_labels
        np.testing.assert_allclose(estimator.kneighbors(query_frame, 5)[0], distances, rtol=1e-7)


@pytest.mark.parametrize(("metric", "has_text"), METRIC_CASES[:4])
@settings(max_examples=15)
@given(st.data())
def test_predictions_are_independent_of_row_order(metric, has_text, data):
    training_rows, labels, queries, options = data.draw(draw_problem(metric, has_text))
    order = np.random.default_rng(1).permutation(len(training_rows))
    query_frame = build_frame(queries)[0]
    estimator = fit_on_rows(training_rows, labels, **options)
    shuffled_estimator = fit_on_rows([training_rows[index] for index in order], labels[order], **options)
    assert estimator.predict(query_frame).tolist() == shuffled_estimator.predict(query_frame).tolist()
    np.testing.assert_allclose(
        estimator.predict_proba(query_frame), shuffled_estimator.predict_proba(query_frame), atol=1e-7
    )


@pytest.mark.parametrize("is_regression", [False, True])
@pytest.mark.parametrize("is_grouped", [False, True])
@pytest.mark.parametrize(
    "words", [WORDS[:3], [chr(0x4E00 + index) for index in range(300)]], ids=["equal", "unrelated"]
)
def test_leave_one_out_with_thousands_of_tied_texts(is_regression, is_grouped, words):
    rng = np.random.default_rng(2)
    rows = [
        [TextCell("x")],
        [TextCell("y z")],
        [TextCell("y z")],
        *([TextCell(word)] for word in sample_values(rng, words, 2500)),
    ]
    labels = rng.integers(0, 3, len(rows))
    groups = rng.integers(0, 5, len(rows))
    reference = ReferenceModel(rows, labels.tolist(), k=4)
    exclusions = [set(np.flatnonzero(groups == groups[index])) if is_grouped else {index} for index in range(6)]
    for method in METHODS[:2]:
        model = fit_on_rows(rows, labels, method, is_regression, k=4).model_
        model = replace(model, dataset=replace(model.dataset, groups=groups if is_grouped else None))
        predictions = predict_leave_one_out(model, with_probabilities=True)
        for index, excluded_indices in enumerate(exclusions):
            if is_regression:
                assert predictions.values[index] == pytest.approx(reference.predict_mean(rows[index], excluded_indices))
            else:
                _, probabilities = reference.predict_vote(rows[index], excluded_indices)
                assert predictions.probabilities[index] == pytest.approx([*probabilities.values()])


@pytest.mark.parametrize("method", METHODS[:2])
def test_unrelated_texts_tie_exactly_and_are_in_row_order(method):
    rng = np.random.default_rng(3)
    rows = [[TextCell(" ".join(sample_values(rng, WORDS[:9], 6)) + f" w{index}")] for index in range(3000)]
    estimator = fit_on_rows(rows, np.arange(3000) % 2, method, scale="none")
    distances, row_indices = estimator.kneighbors(pd.DataFrame({"c0": ["ωωω", None]}), 5)
    assert (distances == math.sqrt(2)).all()
    assert row_indices.tolist() == [[0, 1, 2, 3, 4]] * 2


def test_large_corpus_matches_sparse_matrix_product():
    rng = np.random.default_rng(4)
    words = np.array([chr(0x4E00 + index) for index in range(3000)])[rng.zipf(1.3, (70_000, 6)) % 3000]
    table = pd.DataFrame({"c0": list(map(" ".join, words.tolist()))})
    for method in METHODS[:2]:
        estimator = fit_estimator(table, np.arange(70_000) % 2, method, text="c0", metric="cosine")
        matrix = estimator.model_.preprocessor.transforms[0].to_matrix(estimator.model_.dataset.sparse[0], "none")
        expected = np.sort(1 - (matrix[-40:] @ matrix.T).toarray())[:, :20]
        np.testing.assert_allclose(estimator.kneighbors(table[-40:], 20)[0], expected, atol=1e-12)


def test_query_beyond_float32_range_uses_float64_fallback():
    rows = [[TextCell(word), float(index)] for index, word in enumerate(WORDS)]
    estimator = fit_on_rows(rows, np.arange(len(rows)), k=1, scale="none")
    assert estimator.kneighbors(build_frame([[TextCell("lost"), -1e200]])[0])[0].tolist() == [[1e200]]


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "minkowski --p 3", "pearson"])
def test_metric_without_text_support_is_rejected(knn, write, metric):
    write("notes.csv", "note,label\n" + "".join(f"{word} it,{'ab'[index % 2]}\n" for index, word in enumerate(WORDS)))
    assert knn(f"evaluate notes.csv --text note --metric {metric}").has_error(metric.split()[0], "note", "cosine")


def test_text_with_noise_is_tuned_condensed_explained_and_plotted(knn, write):
    rng = np.random.default_rng(5)
    topics = {"bank": ["card", "money", "account", "fee"], "farm": ["goat", "barley", "tractor", "hen"]}
    lines = [
        f"{' '.join(sample_values(rng, topics[label], 4))} w{index},{rng.random():.3f},{label}\n"
        for index, label in enumerate([*topics] * 40)
    ]
    write("notes.csv", "note,noise,topic\n" + "".join(lines))
    assert knn("tune notes.csv --text note -o tuned.npz").status == 0
    assert knn("train tuned.npz --condense -o small.npz").status == 0
    for model in ("tuned.npz", "small.npz"):
        assert knn(f"predict -m {model} --row", "goats and hens,0.5").lines == ["farm"]
    assert "note (" in knn("predict -m tuned.npz --explain --row", "card fee,0.5").out
    assert knn("plot tuned.npz -o notes.png").status == 0


def test_principal_axes_of_text_match_dense_vectors():
    rows = [[text] for text in generate_text_cells(np.random.default_rng(6), 200, ["aa", "bb", "c"])]
    model = fit_on_rows(rows, np.arange(200) % 2, scale="none").model_
    points = ReferenceModel(rows, [0] * 200, scale="none").points
    dense = pd.DataFrame([{str(term): value for term, value in point.items()} for (point,) in points]).fillna(0)
    variances = np.linalg.eigvalsh(dense.cov())[::-1]
    _, variance_ratios = project_on_principal_axes(model, model.dataset)
    np.testing.assert_allclose(variance_ratios, variances[:2] / variances.sum(), rtol=1e-4)
