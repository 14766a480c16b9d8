"""`knn evaluate`: metrics, splits, duplicates and option checks."""

import json
import zipfile

import numpy as np
import pytest
from sklearn import metrics


def test_dating_error_counts_match_the_book(knn, public_data):
    data_path = public_data / "book/datingTestSet.txt"
    assert knn("evaluate --json", data_path).json["errors"] == 51
    assert knn("evaluate --json --holdout 0.1 --no-shuffle", data_path).json["errors"] == 5


def test_digit_error_count_matches_the_book(knn, public_data):
    zipfile.ZipFile(public_data / "book/digits.zip").extractall()
    report = knn("evaluate trainingDigits --test testDigits --json").json
    assert (report["rows"], report["errors"]) == (946, 10)


def test_report_matches_json(knn, dating):
    report = knn("evaluate --json", dating).json
    text = knn("evaluate", dating).out
    assert 0.94 <= report["accuracy"] <= 0.96
    assert f"{report['errors']} errors of 1,000 ({report['errors'] / 10:.1f}%)" in text
    assert all(phrase in text for phrase in ("tab-separated", "no header", "miles", "95% interval", "Confusion"))


def test_scores_match_scikit_learn(knn, write):
    rng = np.random.default_rng(0)
    for name in ("train.csv", "test.csv"):
        write(name, "".join(f"{rng.normal(label)},{label}\n" for label in (rng.random(200) < 0.3).astype(int)))
    report = knn("evaluate train.csv --test test.csv --json --k 7").json
    predictions = [json.loads(line) for line in knn("predict test.csv -m train.csv --json --k 7").lines]
    y_true = np.loadtxt("test.csv", delimiter=",")[:, 1]
    y_pred = [int(prediction["label"]) for prediction in predictions]
    assert report["confusion"] == metrics.confusion_matrix(y_true, y_pred).tolist()
    assert report["kappa"] == pytest.approx(metrics.cohen_kappa_score(y_true, y_pred))
    assert report["balanced_accuracy"] == pytest.approx(metrics.balanced_accuracy_score(y_true, y_pred))
    assert report["auc"] == pytest.approx(
        metrics.roc_auc_score(y_true, [prediction["shares"]["1"] for prediction in predictions])
    )
    assert report["by_class"]["1"]["f1"] == pytest.approx(metrics.f1_score(y_true, y_pred))


def test_accuracy_interval_is_wilson_interval(knn, write):
    write("d.txt", "0 A\n0.5 A\n1 A\n2.5 A\n3 A\n20 B\n21 B\n22 B\n23 B\n24 B\n")
    assert knn("evaluate d.txt --k 1 --json").json["interval"] == pytest.approx([0.72247, 1], abs=1e-5)


@pytest.mark.parametrize("split_options", ["--folds 5", "--holdout 0.2"])
def test_splits_depend_on_seed_and_not_on_row_order(knn, write, dating, split_options):
    write("reversed.txt", "".join(reversed(dating.read_text().splitlines(keepends=True))))
    confusions = [
        knn(f"evaluate {name} {split_options} --json --seed {seed}").json["confusion"]
        for name, seed in ((dating, 0), ("reversed.txt", 0), (dating, 1))
    ]
    assert confusions[0] == confusions[1] != confusions[2]


def test_holdout_is_stratified(knn, write):
    write("d.txt", "".join(f"{row / 7} {'A' if row < 90 else 'B'}\n" for row in range(100)))
    for seed in range(5):
        confusion = knn(f"evaluate d.txt --holdout 0.2 --json --seed {seed}").json["confusion"]
        assert np.sum(confusion, axis=1).tolist() == [18, 2]


def test_holdout_is_scaled_with_training_statistics(knn, write):
    write("d.txt", "100 0.4 A\n0 0.1 B\n0.5 0.9 B\n1 1 A\n0 0.4 B\n0 0 B\n")
    assert knn("evaluate d.txt --holdout 0.17 --no-shuffle --k 1 --json").json["errors"] == 0


def test_misclassified_rows_have_source_line_numbers(knn, write):
    write("d.csv", "Survey\n\nx,kind\n0,A\n1,A\n\n2.5,B\n8,B\n9,B\n")
    assert knn("evaluate d.csv --k 1 --errors").lines[-3].split() == ["7", "B", "A"]
    assert knn("evaluate d.csv --k 1 --errors --json").json["wrong"] == [
        {"source": "d.csv", "line": 7, "label": "B", "vote": "A"}
    ]


def test_duplicates_are_counted(knn, write):
    write("d.txt", "0 A\n0 A\n5 B\n6 B\n")
    write("t.txt", "5 B\n7 B\n")
    assert knn("evaluate d.txt --k 1 --json").json["duplicates"] == 2
    assert "1 tested row equals a training row" in knn("evaluate d.txt --k 1 --test t.txt").out


def test_class_only_in_test_file_is_scored(knn, write):
    write("d.txt", "0 B\n9 C\n")
    write("t.txt", "1 A\n2 b.\n8 C\n")
    result = knn("evaluate d.txt --k 1 --test t.txt --json --spellings merge")
    assert (result.json["classes"], result.json["confusion"]) == (["A", "B", "C"], [[0, 1, 0], [0, 1, 0], [0, 0, 1]])
    assert "never saw the label 'A'" in result.err


def test_model_excludes_its_training_rows_in_any_order(knn, write, dating):
    knn("train", dating)
    write("again.txt", "".join(sorted(dating.read_text().splitlines(keepends=True))))
    result = knn("evaluate again.txt -m model.npz --json")
    assert result.json["confusion"] == knn("evaluate --json", dating).json["confusion"]
    assert "own data" in result.err


def test_k_list_matches_separate_runs(knn, dating):
    reports = [json.loads(line) for line in knn("evaluate --k 1-3,8 --json", dating).lines]
    assert reports == [knn(f"evaluate --k {k} --json", dating).json for k in (1, 2, 3, 8)]
    assert "best" in knn("evaluate --k 1-5", dating).out


@pytest.mark.parametrize("split_options", ["", "--folds 4", "--holdout 0.5"])
def test_group_is_excluded_from_its_own_neighbours(knn, write, split_options):
    # Each patient is a separate class, so only leakage can give a correct prediction.
    write("d.csv", "patient,x,y\n" + "".join(f"p{p},{p + visit / 50},c{p}\n" for p in range(8) for visit in range(5)))
    assert knn(f"evaluate d.csv --k 1 --ignore patient --json {split_options}").json["accuracy"] > 0.9
    report = knn(f"evaluate d.csv --k 1 --group patient --json {split_options}").json
    assert (report["accuracy"], report["features"]) == (0, ["x"])


def test_regression_metrics(knn, write):
    write("d.txt", "0 1.5\n1 2.5\n3 6.5\n")
    report = knn("evaluate d.txt --regress --k 1 --json").json
    assert (report["rmse"], report["mae"], report["r2"]) == pytest.approx((6**0.5, 2, 1 - 18 / 14))
    assert "RMSE" in knn("evaluate d.txt --regress --k 1 --errors").out


def test_many_classes_list_largest_confusions(knn, write):
    write("d.txt", "".join(f"{row // 2 / 3} class{row // 3}\n" for row in range(150)))
    assert "Commonest confusions" in knn("evaluate d.txt").out


@pytest.mark.parametrize(
    "options",
    ["--k 0", "--k x", "--k 5-2", "--p 0.5", "--p nan", "--p 3 --metric cosine", "--metric near", "--folds 1",
     "--holdout 1", "--folds 2 --holdout 0.5", "--no-shuffle", "--threads 0", "--sep ab", "--encoding hex", "--what"],
)  # fmt: skip
def test_invalid_options_are_usage_errors(knn, dating, options):
    assert knn(f"evaluate {options}", dating).has_error(status=2)


def test_k_above_candidate_count_is_rejected(knn, dating):
    assert knn("evaluate --k 1000", dating).has_error("1,000", "999")


def test_angular_metrics_reject_categories_and_too_few_columns(knn, write):
    write("d.csv", "1,2,red,A\n2,1,red,B\n3,3,blue,A\n")
    assert knn("evaluate d.csv --k 1 --metric cosine").has_error("category")
    assert knn("evaluate d.csv --k 1 --metric pearson --ignore 3").has_error("3 or more")
    write("rare.csv", "x,y,label\n1,1,a\n" + "".join(f"{x}.5,0,{'ab'[x % 2]}\n" for x in range(2, 9)))
    assert knn("evaluate rare.csv --metric cosine --scale zscore").status == 0
    assert knn("evaluate rare.csv --metric cosine --scale zscore --folds 2").has_error("training split", "have 1")
