"""The R² that the commands and the estimators share."""

import numpy as np
import pytest
from sklearn.metrics import r2_score

from knn_cli.model.metrics import compute_r2


@pytest.mark.parametrize("magnitude", [1, 1e-200, 1e250])
@pytest.mark.parametrize("sample_weight", [None, np.arange(20.0)])
def test_r2_matches_scikit_learn_at_any_magnitude(magnitude, sample_weight):
    y_true, errors = np.random.default_rng(0).normal(size=(2, 20))
    y_pred = y_true + errors / 2
    expected = r2_score(y_true, y_pred, sample_weight=sample_weight)
    assert compute_r2(y_true * magnitude, y_pred * magnitude, sample_weight) == pytest.approx(expected)


def test_r2_of_a_constant_target_is_undefined_unless_forced():
    y_true = np.full(3, 0.1)  # Its float64 mean is not exactly 0.1.
    assert np.isnan(compute_r2(y_true, y_true))
    assert compute_r2(y_true, y_true, force_finite=True) == 1
    assert compute_r2(y_true, y_true + 1, force_finite=True) == 0
