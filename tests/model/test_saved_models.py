"""What a saved model stores, and how options and appended rows change it."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from knn_cli import NearestNeighbors

LOCATIONS = "id,lat,lon\nhome,48.100,11.500\nnear,48.109,11.500\nfar,48.900,11.500\n"


def make_table(row_count=60, seed=0, colours=("red", "blue")):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"x": rng.random(row_count).round(4), "colour": rng.choice(colours, row_count)})
    return table.assign(label=np.where(table.x + (table.colour == "green") > 0.5, "high", "low"))


def read_header(path):
    with np.load(path) as arrays:
        return arrays["header"].item()


def test_a_location_only_model_measures_kilometres(knn, write):
    write("shops.csv", LOCATIONS)
    assert knn("train shops.csv --no-label --id id").status == 0
    for model in ("shops.csv --id id", "model.npz"):
        (neighbour,) = knn(f"neighbours {model} --of home --within 2 --json").json["neighbours"]
        assert neighbour["distance"] == pytest.approx(1, abs=0.01)
        assert knn(f"outliers {model} --of home --k 1 --json").json["score"] == neighbour["distance"]
    assert len(knn("neighbours model.npz --scale minmax --of home --within 2 --json").json["neighbours"]) == 2
    distances, _ = NearestNeighbors(1).fit(pd.read_csv("shops.csv")[["lat", "lon"]]).kneighbors()
    assert distances[0, 0] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("metric", ["euclidean", "learned"])
def test_missing_markers_apply_to_a_saved_model(knn, metric):
    table = make_table()
    table.loc[:3, "x"] = -999
    table.loc[4:6, "label"] = "unknown"
    table.to_csv("data.csv", index=False)
    make_table(seed=1).to_csv("queries.csv", index=False)
    markers = "--missing=-999 --missing label=unknown"
    predict_command = "predict queries.csv --proba --k 5 -m"
    assert knn(f"train data.csv --metric {metric} -o old.npz").status == 0
    assert knn(f"train old.npz {markers} -o new.npz").status == 0
    expected = knn(f"{predict_command} data.csv --metric {metric} {markers}").lines
    assert knn(f"{predict_command} old.npz {markers}").lines == knn(f"{predict_command} new.npz").lines == expected
    unmasked_predictions = knn(f"{predict_command} new.npz --not-missing=-999 --not-missing label=unknown").lines
    assert unmasked_predictions == knn(f"{predict_command} old.npz").lines != expected


def test_markers_that_cannot_apply_to_a_saved_model_are_reported(knn, write):
    write("data.csv", "x,region,label\n1,NA,a\n2,Europe,a\n3,Asia,a\n4,Asia,a\n")
    assert knn("train data.csv").status == 0
    assert "--not-missing applies only to new rows" in knn("evaluate model.npz --not-missing NA").err
    assert knn("evaluate model.npz --missing a").has_error("every row")


def test_append_learns_the_metric_again_for_unseen_categories(knn):
    old_rows = make_table()
    new_rows = make_table(seed=1, colours=("green", "red"))
    old_rows.to_csv("old.csv", index=False)
    new_rows.to_csv("new.csv", index=False)
    pd.concat([old_rows, new_rows]).to_csv("all.csv", index=False)
    assert knn("train old.csv --metric learned --k 9").status == 0
    assert "learned again" in knn("train new.csv --append").out
    expected = knn("predict all.csv --proba -m all.csv --metric learned --k 9").lines
    assert knn("predict all.csv --proba").lines == expected
    make_table(seed=2).to_csv("known.csv", index=False)
    assert "stays as it was learned" in knn("train known.csv --append").out


def test_partitions_keep_distinct_names_without_the_users_directories(knn, tmp_path):
    for seed, name in enumerate(["first/year=1", "first/year=2", "second/year=1", "second/year=2"]):
        Path("private", name).mkdir(parents=True)
        make_table(3, seed).to_parquet(f"private/{name}/0.parquet")
    assert knn("train --label label", tmp_path / "private/first").status == 0
    assert json.loads(read_header("model.npz"))["sources"] == ["year=1/0.parquet", "year=2/0.parquet"]
    assert knn("train --append", tmp_path / "private/second").status == 0
    row_names = [line.split("\t")[0] for line in knn("outliers model.npz").lines[1:]]
    assert len(set(row_names)) == 12
    assert not any(name in read_header("model.npz") for name in ("private", "first/", "second/", tmp_path.name))


def test_a_model_of_images_stores_no_directory_outside_the_data(knn, tmp_path):
    for name, colour in (("images/red/1", "red"), ("images/blue/1", "blue"), ("more/blue/1", "navy")):
        Path("private", name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4), colour).save(f"private/{name}.png")
    assert knn("train --no-label", tmp_path / "private/images").status == 0
    assert knn("train --append", tmp_path / "private/more").status == 0
    assert json.loads(read_header("model.npz"))["sources"] == ["blue/1.png", "red/1.png", "1.png"]
    assert "private" not in read_header("model.npz")


@pytest.mark.parametrize("command", ["train", "tune --quick", "tune --quick --json"])
def test_a_saved_model_is_a_success_even_if_the_report_cannot_be_printed(knn, monkeypatch, command):
    def fail_to_write(*arguments):
        raise OSError(28, "No space left on device")

    make_table().to_csv("data.csv", index=False)
    with monkeypatch.context() as patch:
        patch.setattr("rich.console.Console.print", fail_to_write)
        patch.setattr("knn_cli.cli.report.output.write_stdout", fail_to_write)
        result = knn(f"{command} data.csv -o model.npz")
    assert result.status == 0
    assert "Saved model.npz" in result.err
    assert knn("predict --row 0.9,red").lines == ["high"]
