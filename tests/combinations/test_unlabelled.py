"""`neighbours` and `outliers` match the reference's distances."""

import statistics
from dataclasses import replace
from itertools import combinations

from tests.combinations.oracle import Oracle, approximate, get_expected_errors
from tests.combinations.runner import parse_json_lines, read_table, skip_unless, write_training_arguments
from tests.combinations.writers import include_if, write_rows


def prepare_model(rng, case, run):
    """Return the case without voting settings, and the arguments for MODEL. Skip if training fails as expected."""
    case = case.without_settings("balance", "threshold", "weights")
    case = replace(case, regress=case.regress and case.metric == "learned")
    is_saved = case.metric != "learned" and rng.random() < 0.4
    data = write_training_arguments(rng, case.without_settings("k"), may_pipe=is_saved)
    if not is_saved:
        return case, data
    errors = get_expected_errors(case.with_settings(k=1))
    skip_unless(run("train", *data, "--no-label", "-o", "m.npz", expected_errors=errors))
    return case, ["m.npz"]


def choose_queries(rng, case, excludes_self=False):
    """Choose the training rows or new ones. Return the arguments, the case with its k, the choice, and any errors."""
    is_self_query = case.family not in ("images", "documents") and rng.random() < 0.5  # A directory reorders its rows.
    arguments = [] if is_self_query else [write_rows(rng, case, case.queries, "queries", with_label=False)]
    arguments += include_if("k" in case.settings, "--k", case.k)
    candidate_count = len(case.rows) - (is_self_query or excludes_self)
    case = case.with_settings(k=case.settings.get("k", max(1, min(10, candidate_count))))
    return arguments, case, is_self_query, get_expected_errors(case, candidate_count)


def iterate_candidates(case, is_self_query):
    """Yield, for each query, the sorted (distance, id) pairs of its possible neighbours."""
    oracle = Oracle(case)
    for index, query in enumerate(case.rows if is_self_query else case.queries):
        candidates = [(distance, row.id) for distance, row in zip(oracle.compute_distances(query), case.rows)]
        if is_self_query:
            del candidates[index]
        yield sorted(candidates)


def get_distances(record):
    return [neighbour["distance"] for neighbour in record["neighbours"]]


def test_nearest_rows(rng, case, run):
    case, model = prepare_model(rng, case, run)
    arguments, case, is_self_query, errors = choose_queries(rng, case)
    command = ["neighbours", *model, *arguments]
    result = run(*command, "--json", expected_errors=errors)
    skip_unless(result)
    records = parse_json_lines(result)
    for record, candidates in zip(records, iterate_candidates(case, is_self_query), strict=True):
        assert get_distances(record) == approximate([distance for distance, _ in candidates[: case.k]])
        if case.has_ids:
            assert all((approximate(entry["distance"]), entry["id"]) in candidates for entry in record["neighbours"])
    path = rng.choice([None, "out.csv", "out.tsv", "out.parquet"])
    show_options = include_if(case.family == "table", "--show", "all")
    _, *table = read_table(run(*command, *show_options, *include_if(path, "-o", path)), path)
    assert [float(row[3]) for row in table] == [distance for record in records for distance in get_distances(record)]
    assert run(*command, *show_options, on_terminal=True).out
    if is_self_query and case.has_ids:
        index = rng.randrange(len(case.rows))
        assert parse_json_lines(run(*command, "--of", case.rows[index].id, "--json")) == [records[index]]


def test_pairs_within_a_distance(rng, case, run):
    case, model = prepare_model(rng, case, run)
    errors = get_expected_errors(case.with_settings(k=1), len(case.rows) - 1)
    result = run("neighbours", *model, "--pairs", on_terminal=True, expected_errors=errors)
    skip_unless(result)
    assert result.out
    oracle = Oracle(case.with_settings(k=1))
    distance_matrix = [oracle.compute_distances(row) for row in case.rows]
    distances = sorted(distance_matrix[first][second] for first, second in combinations(range(len(case.rows)), 2))
    radius = rng.choice(distances[:20]) * 1.00001
    pairs = parse_json_lines(run("neighbours", *model, "--pairs", "--within", radius, "--json"))
    expected_distances = [distance for distance in distances if distance <= radius]
    assert [pair["distance"] for pair in pairs] == approximate(expected_distances)


def test_outliers(rng, case, run):
    case, model = prepare_model(rng, case, run)
    arguments, case, is_self_query, errors = choose_queries(rng, case, excludes_self=True)
    result = run("outliers", *model, *arguments, "--json", expected_errors=errors)
    skip_unless(result)
    is_location_only = [column.feature_type for column in case.columns] == ["place"]
    has_default_scale = "scale" not in case.settings and case.metric not in ("cosine", "pearson")
    if model != ["m.npz"] and has_default_scale and not is_location_only:
        case = case.with_settings(scale="zscore")
    for record, candidates in zip(parse_json_lines(result), iterate_candidates(case, is_self_query), strict=True):
        distances = [distance for distance, _ in candidates]
        expected_scores = [approximate(statistics.fmean(distances[: case.k]))]
        if "rows of the model" in result.err and distances[0] < 1e-7:  # The query may be excluded as a training row.
            expected_scores.append(approximate(statistics.fmean(distances[1 : case.k + 1])))
        assert record["score"] in expected_scores
        assert record["lof"] > 0
    assert run("outliers", *model, *arguments, on_terminal=True).out


def test_appending_without_a_label(rng, case, run):
    case = replace(case.without_settings("balance", "threshold", "weights"), regress=False).with_settings(k=1)
    first_case = replace(case, rows=case.rows[: len(case.rows) * 2 // 3])
    skip_unless(len(case.rows) >= 5 and not get_expected_errors(first_case) and case.metric != "learned")
    data = write_training_arguments(rng, first_case, file_formats=include_if(case.family == "documents", "csv"))
    run("train", *data, "--no-label", "-o", "m.npz")
    new_file = write_rows(rng, case, case.rows[len(first_case.rows) :], "more")
    run("train", new_file, *new_file.get_label_option(), "--append", "-o", "m.npz")
    queries = write_rows(rng, case, case.queries, "queries", with_label=False)
    records = parse_json_lines(run("neighbours", "m.npz", queries, "--json"))
    for record, candidates in zip(records, iterate_candidates(case, is_self_query=False), strict=True):
        assert get_distances(record) == approximate([candidates[0][0]])
