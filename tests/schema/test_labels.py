import numpy as np
import pytest


def write_prices(write, value_count, rows_per_value):
    prices = np.repeat(np.arange(value_count) * 1_000, rows_per_value)
    return write("d.csv", "area,price\n" + "".join(f"{index % 97}.5,{price}\n" for index, price in enumerate(prices)))


def write_labels(write, labels, name="d.csv"):
    return write(name, "x,class\n" + "".join(f"{index}.5,{label}\n" for index, label in enumerate(labels * 3)))


@pytest.mark.parametrize("command", ["evaluate", "train", "tune", "predict --row 5 -m"])
def test_continuous_label_requires_a_task(knn, write, command):
    write_prices(write, 101, 2)
    assert knn(f"{command} d.csv --label price").has_error("'price'", "--regress", "--no-regress")


def test_either_task_option_is_accepted(knn, write):
    write_prices(write, 101, 2)
    assert "rmse" in knn("evaluate d.csv --label price --regress --json").json
    result = knn("train d.csv --label price --no-regress")
    assert "--regress" not in result.err
    assert len(knn("evaluate model.npz --json").json["classes"]) == 101


@pytest.mark.parametrize(("value_count", "rows_per_value"), [(100, 1), (150, 5)])
def test_few_or_frequent_numbers_are_classes(knn, write, value_count, rows_per_value):
    write_prices(write, value_count, rows_per_value)
    assert len(knn("evaluate d.csv --label price --json").json["classes"]) == value_count


@pytest.mark.parametrize("command", ["neighbours", "outliers", "impute", "inspect"])
def test_command_that_does_not_predict_needs_no_task(knn, write, command):
    write_prices(write, 101, 2)
    assert knn(f"{command} d.csv --label price").status == 0


@pytest.mark.parametrize("labels", [["1.1", "1.10"], ["042", "42"], ["2.50", "2.5"]])
def test_zero_padded_labels_require_spellings(knn, write, labels):
    write_labels(write, labels)
    assert knn("evaluate d.csv --label class").has_error("--spellings", *labels)
    result = knn("evaluate d.csv --label class --spellings keep --json")
    assert sorted(result.json["classes"]) == sorted(labels)
    assert "one class" not in result.err
    assert len(knn("evaluate d.csv --label class --spellings merge --json").json["classes"]) == 1


def test_integer_and_float_labels_are_one_class(knn, write):
    write_labels(write, ["1", "1.0", "+1", "2", "2.00"])
    assert knn("evaluate d.csv --json").json["classes"] == ["1", "2"]


def test_zero_padded_label_in_a_later_file(knn, write):
    write_labels(write, ["1.1", "1.2"])
    write_labels(write, ["1.10", "1.1", "1.2"], "later.csv")
    knn("train d.csv")
    assert knn("train later.csv --append").has_error("--spellings")
    assert knn("evaluate d.csv --test later.csv").has_error("--spellings")
    assert knn("evaluate d.csv --test later.csv --spellings keep --json").json["classes"] == ["1.1", "1.10", "1.2"]
