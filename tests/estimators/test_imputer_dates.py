"""KNNImputer treats ignored dates and lone locations as the command does."""

import numpy as np
import pandas as pd
import pytest

from knn_cli import KNNImputer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_ignored_date_is_measured_for_a_row_without_other_values():
    frame = pd.DataFrame({"time": pd.date_range("2024-01-01", periods=200, freq="h"), "level": np.arange(200.0)})
    frame.loc[[20, 180], "level"] = np.nan
    imputer = KNNImputer().fit(frame)
    assert imputer.transform(frame).level[[20, 180]].tolist() == pytest.approx([20, 180])
    assert imputer.set_params(k=1000).transform(frame).level[20] == pytest.approx(frame.level.mean())
    assert KNNImputer(ignore="time").fit_transform(frame).level[20] == pytest.approx(frame.level.mean())


def test_lone_location_is_not_scaled():
    frame = pd.DataFrame({"lat": [48.1, 48.3, 48.9, None], "lon": [11.5, 11.7, 11.6, None]})
    assert KNNImputer().fit(frame).model_.settings.effective_scale == "none"
