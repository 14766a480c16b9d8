"""Property: no temporal split predicts a row from, or fits anything on, a row of the same or a later time."""

import numpy as np
import pandas as pd
import pytest

from knn_cli.model.training_set import TrainingSet
from knn_cli.preprocessing.preprocessor import Preprocessor

TIME_OPTIONS = "--time day --label y --regress"


def make_random_table(seed):
    """Return a shuffled table with tied times and, depending on `seed`, missing times, copies and dates."""
    rng = np.random.default_rng(seed)
    row_count = int(rng.integers(200, 300))
    days = rng.integers(0, rng.choice([25, 60, 5000]), row_count)
    table = pd.DataFrame({"day": days + 0.5, "a": rng.normal(days / days.max()), "b": rng.random(row_count)})
    table["shop"] = [f"shop{index}" for index in rng.integers(0, 40, row_count)]
    table["y"] = 5 * table.a + days / days.max() + rng.normal(size=row_count)
    if seed % 2:
        table["day"] = (pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")).strftime("%Y-%m-%d")
    if seed % 3 == 0:
        table.loc[rng.random(row_count) < 0.05, "day"] = None
    if seed % 4 == 1:
        table = pd.concat([table, table[:20]], ignore_index=True)
    return table.round(4)


@pytest.fixture
def searches(monkeypatch):
    """Record three arrays of times for each search: its voters, the rows that fitted its scaling, and its queries."""
    records = []
    times_by_statistics = {}
    original_fit = Preprocessor.fit
    original_search = TrainingSet.search

    def record_fit(schema, dataset, *arguments, **keywords):
        preprocessor = original_fit(schema, dataset, *arguments, **keywords)
        # Keeping the object prevents its id from being reused.
        times_by_statistics[id(preprocessor.statistics)] = (dataset.times, preprocessor.statistics)
        return preprocessor

    def record_search(model, queries, *arguments, **keywords):
        if len(queries):
            scaling_times, _ = times_by_statistics.get(id(model.preprocessor.statistics), (model.dataset.times, None))
            records.append((model.dataset.times, scaling_times, queries.times))
        return original_search(model, queries, *arguments, **keywords)

    monkeypatch.setattr(Preprocessor, "fit", record_fit)
    monkeypatch.setattr(TrainingSet, "search", record_search)
    return records


def assert_only_earlier_rows_used(searches):
    """A missing time fails too, since NaN propagates through `max` and `min`."""
    assert searches
    for voter_times, scaling_times, query_times in searches:
        assert voter_times.max() < query_times.min()
        assert scaling_times.max() < query_times.min()


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(
    "command",
    [
        "evaluate d.csv",
        "evaluate d.csv --holdout 0.37 --k 1,4",
        "evaluate d.csv --folds 4",
        "evaluate d.csv --folds 3 --group shop",
        "evaluate d.csv --ignore day",
        "evaluate d.csv --test d.csv",
        "evaluate d.csv --interval 0.8",
        "evaluate d.csv --interval 0.8 --folds 2",
        "tune d.csv --quick",
    ],
)
def test_every_search_uses_only_earlier_rows(knn, searches, command, seed):
    make_random_table(seed).to_csv("d.csv", index=False)
    assert knn(f"{command} {TIME_OPTIONS} --json").lines
    assert_only_earlier_rows_used(searches)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("fit_command", ["train", "tune --quick"])
@pytest.mark.parametrize("command", ["evaluate m.npz", "evaluate m.npz --folds 2", "evaluate d.csv -m m.npz"])
def test_saved_model_uses_only_earlier_rows(knn, searches, fit_command, command, seed):
    make_random_table(seed).to_csv("d.csv", index=False)
    assert knn(f"{fit_command} d.csv {TIME_OPTIONS} -o m.npz").status == 0
    searches.clear()
    assert knn(f"{command} --json").json["method"] == "temporal"
    assert_only_earlier_rows_used(searches)


@pytest.mark.parametrize("seed", range(2))
def test_calibration_learns_metric_from_earlier_rows(knn, searches, monkeypatch, seed):
    from knn_cli.model import predictor

    table = make_random_table(seed)
    table.to_csv("d.csv", index=False)
    future_day = "2050-01-01" if seed % 2 else 10_000.5
    table[:5].assign(day=future_day, a=table.a[:5] + 0.01).to_csv("q.csv", index=False)
    assert knn(f"train d.csv {TIME_OPTIONS} --metric learned -o m.npz").status == 0
    fitted_times = []
    original_fit_embedding = predictor.fit_embedding

    def record_fit_embedding(preprocessor, dataset, *arguments):
        fitted_times.append(dataset.times)
        return original_fit_embedding(preprocessor, dataset, *arguments)

    monkeypatch.setattr(predictor, "fit_embedding", record_fit_embedding)
    searches.clear()
    assert knn("predict q.csv -m m.npz --interval 0.8").lines
    assert_only_earlier_rows_used(searches[:1])
    (embedding_times,) = fitted_times
    _, _, calibration_times = searches[0]
    assert embedding_times.max() < calibration_times.min()


@pytest.mark.parametrize("seed", [2, 4])
@pytest.mark.parametrize("options", ["--scale zscore", "--metric learned", "--interval 0.8"])
def test_prediction_is_independent_of_same_and_later_rows(knn, options, seed):
    table = make_random_table(seed).drop(columns="shop")
    table.insert(0, "id", [f"r{index}" for index in range(len(table))])

    def predict_latest_rows():
        table.to_csv("d.csv", index=False)
        assert knn(f"evaluate d.csv {TIME_OPTIONS} --id id {options} -o out.csv").status == 0
        return pd.read_csv("out.csv", index_col="row")

    expected = predict_latest_rows()
    is_modified = table.id.isin(expected.index[1:])
    table.loc[is_modified, ["a", "b", "y"]] *= -3
    actual = predict_latest_rows()
    assert actual.iloc[0].tolist() == pytest.approx(expected.iloc[0].tolist())
    assert (actual.predicted != expected.predicted).any()
