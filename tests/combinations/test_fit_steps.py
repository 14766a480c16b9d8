"""An appended, condensed or tuned model matches the reference."""

from dataclasses import replace

from tests.combinations.generation import EXTREME_SCALE_STYLES
from tests.combinations.oracle import (
    TOO_FEW_ROWS,
    Oracle,
    approximate,
    assert_labels_equal,
    get_expected_errors,
    normalize_label,
)
from tests.combinations.runner import parse_json_lines, skip_unless, write_training_arguments
from tests.combinations.writers import include_if, write_rows

TOO_FEW_FOR_A_SPLIT = [TOO_FEW_ROWS, "(different|distinct) rows|groups|needs 4 rows|that a test leaves"]


def predict_queries(rng, case, run, model, stem="queries"):
    """Return the JSON records, with neighbours, for the case's queries."""
    queries = write_rows(rng, case, case.queries, stem, with_label=False)
    return parse_json_lines(run("predict", queries, "-m", model, "--json", "--explain"))


def has_few_rows(case):
    return len({str(row.cells) for row in case.rows}) < 13 or case.has_groups


def test_appending_equals_training_on_all_rows(rng, case, run):
    if case.metric == "learned":
        case = case.without_settings("metric")
    split_index = rng.randint(1, len(case.rows))
    first_case = replace(case, rows=case.rows[:split_index])
    new_rows = case.rows[split_index:]
    data = write_training_arguments(rng, first_case, use_groups=True)
    skip_unless(run("train", *data, "-o", "m.npz", expected_errors=get_expected_errors(first_case)) and new_rows)
    new_file = write_rows(rng, case, new_rows, "more")
    is_repeat = sorted(str(row[:2]) for row in new_rows) == sorted(str(row[:2]) for row in first_case.rows)
    errors = get_expected_errors(case) + include_if(is_repeat, "already")
    if run("train", new_file, *new_file.get_label_option(), "--append", "-o", "m.npz", expected_errors=errors):
        Oracle(case).check_records(predict_queries(rng, case, run, "m.npz"))


def test_condensed_model_votes_with_training_rows(rng, case, run):
    errors = {
        "expected_errors": get_expected_errors(case),
        "allowed_errors": include_if(has_few_rows(case), *TOO_FEW_FOR_A_SPLIT),
    }
    runs = []
    for stem in ("one", "other"):
        data = write_training_arguments(rng, case.shuffle_rows(rng), stem, use_groups=True)
        result = run("train", *data, "--condense", "-o", f"{stem}-model.npz", **errors)
        assert result or not runs
        skip_unless(result)
        runs.append(predict_queries(rng, case, run, f"{stem}-model.npz", f"{stem}-queries"))
    oracle = Oracle(case)
    labels = [None if case.regress else normalize_label(row.label) for row in case.rows]
    for query, first, second in zip(case.queries, *runs, strict=True):
        assert_labels_equal(case, first["label"], second["label"])
        candidates = list(zip(labels, map(approximate, oracle.compute_distances(query))))
        for voter in first["neighbours"]:
            assert (None if case.regress else normalize_label(voter["label"]), voter["distance"]) in candidates
    result = run("evaluate", "one-model.npz", "--json", allowed_errors=include_if(has_few_rows(case), "condensed"))
    if result:
        assert parse_json_lines(result)[0]["shaping"]["steps"][-1] == "condense"


def test_tuned_model_uses_the_reported_settings(rng, case, run):
    score = "accuracy" if case.regress else rng.choice(["accuracy", "balanced", "f1"])
    arguments = [*write_training_arguments(rng, case, use_groups=True), "--score", score, "--json", "-o", "m.npz"]
    expected_errors = get_expected_errors(case.with_settings(k=case.settings.get("k", 1)))
    allowed_errors = include_if(has_few_rows(case), *TOO_FEW_FOR_A_SPLIT)
    result = run("tune", *arguments, expected_errors=expected_errors, allowed_errors=allowed_errors)
    skip_unless(result)
    (report,) = parse_json_lines(result)
    labels = {normalize_label(row.label): row.label for row in case.rows}
    settings = report["settings"]
    thresholds = settings["threshold"] or {}
    settings["threshold"] = {labels[normalize_label(label)]: cutoff for label, cutoff in thresholds.items()}
    assert all(settings[name] == value for name, value in case.settings.items())
    evaluation_result = run("evaluate", "m.npz", "--json", allowed_errors=allowed_errors)
    if evaluation_result:
        assert parse_json_lines(evaluation_result)[0]["rows"] == report["rows"]
    records = predict_queries(rng, case, run, "m.npz")
    has_extreme_scale = any(column.style in EXTREME_SCALE_STYLES for column in case.columns)
    if settings["metric"] != "learned" and not (settings["metric"] == "cosine" and has_extreme_scale):
        weights = list(report["feature_weights"].values())
        if case.family == "sparse":
            weights *= len(case.columns)
        Oracle(replace(case, settings=settings), weights).check_records(records)


def test_appended_rows_are_found_after_any_fit_step(rng, case, run):
    skip_unless(not has_few_rows(case) and not get_expected_errors(case))
    command = rng.choice([["train", "--condense"], ["tune", "--quick"], ["train"]])
    run(*command, *write_training_arguments(rng, case), "-o", "m.npz")
    new_file = write_rows(rng, case, case.queries, "more")
    run("train", new_file, *new_file.get_label_option(), "--append", "-o", "m.npz")
    records = predict_queries(rng, case, run, "m.npz")
    assert [record["neighbours"][0]["distance"] for record in records] == [0] * len(case.queries)
    assert run("inspect", "m.npz").out
    assert run("outliers", "m.npz", "--k", 1).out
