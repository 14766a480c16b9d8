"""Estimator parameters become typed option values, which resolve like the equivalent command-line text."""

import pandas as pd
import pytest

from knn_cli import KNNClassifier
from knn_cli.errors import UsageError
from knn_cli.estimators.parameters import InputColumns, build_read_options
from knn_cli.io.options import ColumnMarker
from knn_cli.schema.columns.missing import MissingMarkers
from knn_cli.schema.features.location import LocationFeature, LocationPair
from knn_cli.schema.features.ordinal import ColumnOrder, parse_orders

NAMES = ("size", "y", "x", "sugar")


def build_options(**parameters):
    return build_read_options(KNNClassifier(**parameters).get_params(), InputColumns(len(NAMES), NAMES))


def test_column_parameters_become_indices():
    column_options, _ = build_options(ignore=0, use=["X", -1], categorical="y")
    assert column_options.ignore == (0,)
    assert column_options.use == (2, 3)
    assert column_options.feature_options == {"categorical": (1,)}


def test_column_index_is_not_confused_with_a_selector_like_name():
    frame = pd.DataFrame({"x": [0.5, 1.5, 8.5, 9.5], "column:1": [9.5, 0.5, 8.5, 1.5]})
    model = KNNClassifier(ignore=0).fit(frame, list("aabb"))
    assert model.feature_weights_.tolist() == [0, 1]


@pytest.mark.parametrize("names", [NAMES, None])
def test_typed_markers_match_option_text(names):
    _, file_options = build_options(missing={"sugar": [0, "a=b"]}, not_missing="NA")
    assert file_options.missing == (ColumnMarker("0", (3,)), ColumnMarker("a=b", (3,)))
    expected = MissingMarkers().apply_options(["sugar=0", "sugar=a=b"], ["NA"], names)
    assert MissingMarkers().apply_options(file_options.missing, file_options.not_missing, names) == expected


def test_typed_order_matches_option_text():
    column_options, _ = build_options(order={"size": ["S, short", 'M"', 3]})
    orders = column_options.feature_options["order"]
    assert orders == (ColumnOrder(0, ("S, short", 'M"', "3")),)
    assert parse_orders(orders, NAMES) == parse_orders(['size="S, short","M""",3'], NAMES)


@pytest.mark.parametrize("parameter", [("y", "x"), [(1, 2)], [("y", "x"), (1, 2)], "y,x"])
def test_typed_location_matches_option_text(parameter):
    column_options, _ = build_options(place=parameter)
    pairs = column_options.feature_options["place"]
    assert set(pairs) <= {LocationPair(1, 2), "y,x"}
    assert LocationFeature.find_option_columns(pairs, NAMES) == [1, 2]


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("order", {"size": ["S"]}),
        ("order", {"size": ["S", "S "]}),
        ("order", {"size": ["S", ""]}),
        ("place", ("y",)),
        ("place", ("y", "y")),
        ("place", (0, 1, 2)),
    ],
)
def test_invalid_value_error_names_the_parameter(name, value):
    with pytest.raises(UsageError, match=f"^{name} takes"):
        build_options(**{name: value})
