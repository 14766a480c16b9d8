import numpy as np
import pytest

from knn_cli.model.label_precision import LabelPrecision


@pytest.mark.parametrize(
    ("labels", "value", "expected"),
    [
        ([100_000, 950_000], 216833.333, "216833"),
        ([9.5, 44.6], 19.9333, "19.9"),
        ([-9.25, 44.6], -0.001, "0.00"),
        ([3, 8], 5.6667, "5.7"),
        ([0, 1], 1.0, "1"),
        ([10, 12], 10.0, "10"),
        ([1 / 3, 2 / 3], 0.123456789, "0.123457"),
        ([1, 1e20], 5e19, "5e+19"),
        ([1, 100], np.inf, "-"),
    ],
)
def test_value_has_label_precision(labels, value, expected):
    assert LabelPrecision.from_labels(np.array(labels, float)).format_value(value) == expected


@pytest.mark.parametrize(
    ("labels", "error", "expected"),
    [
        ([100_000, 950_000], 9716.4, "9716"),
        ([9.5, 44.6], 2.8831, "2.88"),
        ([3, 8], 0.68412, "0.684"),
        ([0.123456, 5], 1.234567, "1.235"),
        ([3, 8], 1.234e-16, "1.23e-16"),
        ([3, 8], 0.0, "0"),
    ],
)
def test_error_keeps_three_or_four_digits(labels, error, expected):
    assert LabelPrecision.from_labels(np.array(labels, float)).format_error(error) == expected
