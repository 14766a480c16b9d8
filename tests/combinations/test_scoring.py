"""`evaluate`, `inspect` and `plot` match the reference, and do not depend on the file that holds the rows."""

import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

from tests.combinations.oracle import (
    TOO_FEW_ROWS,
    Oracle,
    approximate,
    get_excluded_indices,
    get_expected_errors,
    get_min_voter_count,
    normalize_label,
)
from tests.combinations.runner import parse_json_lines, skip_unless, write_training_arguments
from tests.combinations.writers import include_if, write_rows

METRIC_KEYS = ("rows", "duplicates", "errors", "rmse", "auc", "brier", "width")


def check_scores(case, report, test_rows, y_pred):
    assert report["rows"] == len(test_rows)
    pairs = [(row.label, prediction) for row, prediction in zip(test_rows, y_pred)]
    if case.regress:
        residuals = [label - prediction for label, prediction in pairs]
        assert report["rmse"] == approximate(math.hypot(*residuals) / math.sqrt(len(residuals)))
    else:
        classes = list(map(normalize_label, report["classes"]))
        confusion = {
            (label, prediction): count
            for label, row in zip(classes, report["confusion"])
            for prediction, count in zip(classes, row)
            if count
        }
        assert confusion == Counter(tuple(map(normalize_label, pair)) for pair in pairs)
        assert len(report["wrong"]) == report["errors"] == sum(label != prediction for label, prediction in pairs)


def get_metrics(report):
    return {key: report[key] for key in METRIC_KEYS if report.get(key)}


def check_plot(path):
    data = Path(path).read_bytes()
    if path.endswith(".svg"):
        assert ElementTree.fromstring(data).tag.endswith("svg")
    else:
        assert data[1:4] in (b"PNG", b"PDF")


def test_leave_one_out(rng, case, run):
    if case.metric == "learned":  # A learned metric is evaluated in folds.
        case = case.without_settings("metric")
    data = write_training_arguments(rng, case, use_groups=True)
    errors = get_expected_errors(case, get_min_voter_count(case))
    if rng.random() < 0.4 and not get_expected_errors(case):
        run("train", *data, "-o", "m.npz")
        data = ["m.npz"]
    result = run("evaluate", *data, "--json", "--errors", expected_errors=errors)
    skip_unless(result)
    (report,) = parse_json_lines(result)
    oracle = Oracle(case)
    y_pred = [oracle.predict(row, get_excluded_indices(case, index))[0] for index, row in enumerate(case.rows)]
    check_scores(case, report, case.rows, y_pred)
    if case.family == "table":
        assert report["kinds"] == {",".join(column.header_names): column.feature_type for column in case.columns}
    if case.has_ids and not case.regress:
        misclassified_ids = {row.id for row, prediction in zip(case.rows, y_pred) if row.label != prediction}
        assert {entry["id"] for entry in report["wrong"]} == misclassified_ids
    sweep = parse_json_lines(run("evaluate", *data, "--json", "--k", f"1-{case.k}"))
    assert len(sweep) == case.k
    assert get_metrics(sweep[-1]) == approximate(get_metrics(report))
    plot_path = rng.choice(["p.svg", *[None] * 4])
    assert run("evaluate", *data, "--errors", *include_if(plot_path, "--plot", plot_path), on_terminal=True).out
    if plot_path:
        check_plot(plot_path)


def test_separate_test_file(rng, case, run):
    case = replace(case, has_groups=False)
    test_rows = case.queries[:-1]
    skip_unless(test_rows)
    data = write_training_arguments(rng, case, may_pipe=False)
    test_file = write_rows(rng, case, test_rows, "test")
    arguments = [*data, "--test", test_file] if rng.random() < 0.5 else [test_file, "-m", *data]
    arguments += [*test_file.get_label_option("--test-labels"), "--json", "--errors"]
    has_overlap = any(row.cells == other.cells for row in test_rows for other in case.rows)
    leakage_errors = include_if(has_overlap, TOO_FEW_ROWS, "(honest|unbiased) score")
    result = run("evaluate", *arguments, expected_errors=get_expected_errors(case), allowed_errors=leakage_errors)
    skip_unless(result)
    (report,) = parse_json_lines(result)
    if "own data" in result.err:
        assert has_overlap
    else:
        assert report["method"] == "test"
        oracle = Oracle(case)
        check_scores(case, report, test_rows, [oracle.predict(row)[0] for row in test_rows])


def test_unshuffled_holdout(rng, case, run):
    skip_unless(case.family in ("table", "matrix") and len(case.rows) >= 12)
    # A category that only the test rows have changes the learned metric's initialization.
    skip_unless(case.metric != "learned" or not case.get_names_of_type("category"))
    # The first row is complete. It goes to the end, so that no column is empty in the training part.
    case = replace(case, rows=case.rows[::-1], has_groups=False).with_settings(k=case.k)
    test_count = len(case.rows) // 4
    test_rows = case.rows[:test_count]
    training_case = replace(case, rows=case.rows[test_count:])
    errors = get_expected_errors(case)
    skip_unless(get_expected_errors(training_case) == errors)
    options = ["--holdout", test_count / len(case.rows), "--no-shuffle", "--json", "--errors"]
    result = run("evaluate", *write_training_arguments(rng, case), *options, expected_errors=errors)
    if result:
        oracle = Oracle(training_case)
        check_scores(case, *parse_json_lines(result), test_rows, [oracle.predict(row)[0] for row in test_rows])


def test_shuffled_splits(rng, case, run):
    options = rng.choice([["--folds", 2], ["--folds", 3], ["--holdout", 0.3]])
    options += include_if(case.regress and len(case.rows) >= 40, "--interval", 0.8)
    is_small = len(case.rows) < (26 if case.has_groups else 13)
    errors = {
        "expected_errors": get_expected_errors(case),
        "allowed_errors": include_if(is_small, TOO_FEW_ROWS, "folds|holdout", case.metric),
    }
    reports = []
    for stem in ("one", "other"):
        data = write_training_arguments(rng, case.shuffle_rows(rng), stem, use_groups=True)
        result = run("evaluate", *data, *options, "--json", **errors)
        reports.append(get_metrics(*parse_json_lines(result)) if result else {})
    assert reports[0] == approximate(reports[1])
    if reports[0] and options[0] == "--folds":
        assert reports[0]["rows"] == len(case.rows)


def test_inspect(rng, case, run):
    data = write_training_arguments(rng, case.shuffle_rows(rng))
    result = run("inspect", *data, "--json", allowed_errors=get_expected_errors(case, len(case.rows) - 1))
    skip_unless(result)
    (report,) = parse_json_lines(result)
    assert report["rows"] == len(case.rows)
    if case.family == "table":
        for index, column in enumerate(case.columns):
            summary = report["columns"][",".join(column.header_names)]
            assert summary["kind"] == column.feature_type.replace("category", "categories")
            assert summary["missing"] == sum(row.cells[index] is None for row in case.rows)
    if not case.regress:
        counts = {normalize_label(label): summary["count"] for label, summary in report["classes"].items()}
        assert counts == Counter(normalize_label(row.label) for row in case.rows)
    if not case.regress and case.metric != "learned" and case.k < len(case.rows) and "threshold" not in case.settings:
        oracle = Oracle(case)
        error_count = sum(oracle.predict(row, {index})[0] != row.label for index, row in enumerate(case.rows))
        assert report["doubtful_count"] <= error_count
    assert run("inspect", *data, on_terminal=True).out


def test_plot(rng, case, run):
    plot_path = rng.choice(["p.svg", "p.svg", "p.png", "p.pdf"])
    if run("plot", *write_training_arguments(rng, case), "-o", plot_path, allowed_errors=get_expected_errors(case)):
        check_plot(plot_path)
