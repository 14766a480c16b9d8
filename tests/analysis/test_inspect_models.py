"""`inspect` works on every model that `train` accepts."""

import numpy as np
import pandas as pd
import pytest

TRAIN_OPTIONS = [
    "--label kind --group site",
    "--label kind --group site --condense",
    "--label kind --group site --metric learned --k 1",
    "--label kind --group constant",
    "--label constant",
    "--label x --regress --group site",
    "--no-label",
]


def write_table(row_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(16), "z": rng.random(16), "site": ["p", "q"] * 8, "constant": "same"})
    table.loc[2, "z"] = np.nan
    table.assign(kind=["a", "a", "b", "b"] * 4)[:row_count].to_csv("d.csv", index=False)


@pytest.mark.parametrize("row_count", [4, 16])
@pytest.mark.parametrize("options", TRAIN_OPTIONS)
def test_trained_model_can_be_inspected(knn, row_count, options):
    write_table(row_count)
    assert knn(f"train d.csv {options}").status == 0
    assert knn("inspect --json").json["columns"]["z"]["kind"] == "number"
    assert "Columns" in knn("inspect").lines


def test_unlabelled_model_has_the_same_json_keys(knn):
    write_table(16)
    knn("train d.csv --no-label")
    report = knn("inspect --json").json
    assert report.keys() == knn("inspect d.csv --json").json.keys()
    assert (report["label"], report["classes"], report["doubtful"]) == (None, {}, [])
    assert (report["columns"]["z"]["missing"], report["columns"]["z"]["power"]) == (1, None)
