"""Time every command and Python method on every feature type: python benchmarks/everything.py ROWS [WORD ...]

A WORD selects the dataset of that name, or the operations whose names contain it. There are ROWS / 5 queries.
"""

import contextlib
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd
from common import KNN, compile_bytecode, measure_min_time, name_columns, print_heading, print_row, run_process

from knn_cli import KNNClassifier, KNNImputer, KNNRegressor, NearestNeighbors

TIMEOUT_SECONDS = 60
COMMANDS = [
    "evaluate TRAIN",
    "evaluate TRAIN --folds 5",
    "evaluate TRAIN --k 1-15",
    "train TRAIN -o M.npz --force",
    "predict TEST -m M.npz",
    "predict -m M.npz < TEST",
    "predict TEST -m M.npz --proba --keep all",
    "predict TEST -m M.npz --json --explain",
    "predict ONE -m M.npz --explain",
    "predict TEST -m TRAIN --regress --interval 0.9",
    "inspect M.npz",
    "plot M.npz -o P.png",
    "neighbours M.npz",
    "neighbours M.npz --pairs",
    "outliers M.npz",
    "impute TRAIN",
    "train TEST -o M.npz --append",
    "train TRAIN -o C.npz --condense",
    "tune TRAIN --quick",
    "tune TRAIN",
]

# Each generator below returns named columns, derived from latent `factors` with shape (row_count, 4).


def make_numbers(factors: np.ndarray, rng: np.random.Generator) -> dict:
    """Return seven skewed columns. Two hold integers, and two have missing values."""
    matrix = np.exp(factors @ rng.normal(0, 0.4, (4, 7))) + rng.normal(0, 0.05, (len(factors), 7))
    matrix[:, :2] = (10 * matrix[:, :2]).round()
    is_missing = rng.random((len(matrix), 2)) < 0.05
    matrix[:, 2:4][is_missing] = np.nan
    return name_columns(matrix.round(4))


def make_categories(factors: np.ndarray, rng: np.random.Generator) -> dict:
    matrix = factors @ rng.normal(0, 0.5, (4, 6)) + rng.normal(0, 0.3, (len(factors), 6))
    codes = (matrix * [0.4, 0.7, 1, 2, 4, 12]).astype(int)
    return {f"c{index}": np.char.add("v", column.astype(str)) for index, column in enumerate(codes.T)}


def make_events(factors: np.ndarray, rng: np.random.Generator) -> dict:
    """Return a date, a location, a category and a number."""
    days = np.datetime64("2020-01-01") + (40 * factors[:, 0]).astype(int)
    return {
        "day": days.astype(str),
        "lat": (48 + 2 * factors[:, 1]).round(5),
        "lon": (9 + 3 * factors[:, 2]).round(5),
        "c": make_categories(factors, rng)["c3"],
        "x": make_numbers(factors, rng)["x2"],
    }


def make_text(factors: np.ndarray, rng: np.random.Generator) -> dict:
    """Return messages of 12 Zipf-distributed words. Every second word depends on the row's topic."""
    letters = list("aeioubdklmnprst")
    vocabulary = np.array(["".join(rng.choice(letters, 3 + index % 6)) for index in range(20_000)])
    topic_offsets = (factors > 0) @ [1000, 2000, 4000, 8000]
    word_indices = rng.zipf(1.2, (len(factors), 12)) + topic_offsets[:, None] * (np.arange(12) % 2)
    return {"message": [" ".join(words) for words in vocabulary[word_indices % len(vocabulary)]]}


def make_vectors(factors: np.ndarray, rng: np.random.Generator) -> dict:
    matrix = np.tanh(factors @ rng.normal(size=(4, 96))) + rng.normal(0, 0.5, (len(factors), 96))
    return {"embedding": list(matrix.astype(np.float32))}


GENERATORS = {
    "numbers": make_numbers,
    "categories": make_categories,
    "events": make_events,
    "text": make_text,
    "vectors": make_vectors,
}


def build_python_calls(train: pd.DataFrame, test: pd.DataFrame) -> dict[str, Callable[[], object]]:
    X = train.drop(columns="class")
    y = train["class"]
    queries = test.drop(columns="class")
    classifier = KNNClassifier().fit(X, y)
    neighbours = NearestNeighbors().fit(X)
    regressor = KNNRegressor().fit(X, y)
    distances, _ = neighbours.kneighbors(queries[:100])
    radius = float(np.median(distances[:, -1]))

    def save_and_load() -> None:
        classifier.save("p.npz")
        KNNClassifier.load("p.npz")

    return {
        "fit": lambda: KNNClassifier().fit(X, y),
        "fit, predict": lambda: KNNClassifier().fit(X, y).predict(queries),
        "predict_proba": partial(classifier.predict_proba, queries),
        "predict, one row": partial(classifier.predict, queries[:1]),
        "predict_interval": partial(regressor.predict_interval, queries),
        "kneighbors": partial(neighbours.kneighbors, queries),
        "radius_neighbors": partial(neighbours.radius_neighbors, queries, radius),
        "fit, outlier_scores": lambda: NearestNeighbors().fit(X).outlier_scores(),
        "KNNImputer": lambda: KNNImputer().fit_transform(X),
        "save, load": save_and_load,
    }


def time_command(command_line: str, paths: dict[str, str]) -> float | str:
    """Return the seconds taken, or a timeout message. `paths` maps placeholders such as TRAIN to files."""
    arguments, _, stdin_placeholder = command_line.partition(" < ")
    command = [*KNN, *(paths.get(argument, argument) for argument in arguments.split())]
    run_command = partial(run_process, command, paths.get(stdin_placeholder), TIMEOUT_SECONDS)
    max_runs = 1 if "--append" in command_line else 2
    try:
        return measure_min_time(max_runs, run_command, time_budget=1.5)
    except subprocess.TimeoutExpired:
        return f"over {TIMEOUT_SECONDS}"


def time_dataset(dataset_name: str, row_count: int, filters: list[str]) -> dict[str, float | str]:
    """Return the timing of each operation whose name contains one of `filters`."""
    rng = np.random.default_rng(5)
    factors = rng.normal(size=(row_count + row_count // 5, 4))
    scores = factors @ [1, 0.7, -0.5, 0.3] + rng.normal(0, 0.3, len(factors))
    labels = np.digitize(scores, [-1.5, -0.4, 0.4, 1.5])
    frame = pd.DataFrame(GENERATORS[dataset_name](factors, rng) | {"class": labels})
    subsets = {"TRAIN": frame[:row_count], "TEST": frame[row_count:], "ONE": frame[-1:]}
    paths = {}
    for placeholder, subset in subsets.items():
        if dataset_name == "vectors":
            paths[placeholder] = f"{placeholder}.parquet"
            subset.to_parquet(paths[placeholder], index=False)
        else:
            paths[placeholder] = f"{placeholder}.csv"
            subset.to_csv(paths[placeholder], index=False)
    run_process([*KNN, "train", paths["TRAIN"], "-o", "M.npz"])
    timings = {}
    for command_line in COMMANDS:
        if any(text in command_line for text in filters):
            timings[f"`{command_line}`"] = time_command(command_line, paths)
    for name, function in build_python_calls(subsets["TRAIN"], subsets["TEST"]).items():
        title = f"Python: {name}"
        if any(text in title for text in filters):
            timings[title] = measure_min_time(2, function, time_budget=3)
    return timings


def main() -> None:
    compile_bytecode()
    warnings.simplefilter("ignore")
    row_count = int(sys.argv[1])
    dataset_names = [argument for argument in sys.argv[2:] if argument in GENERATORS] or list(GENERATORS)
    filters = [argument for argument in sys.argv[2:] if argument not in GENERATORS] or [""]
    all_timings = []
    for dataset_name in dataset_names:
        with tempfile.TemporaryDirectory() as directory, contextlib.chdir(directory):
            all_timings.append(time_dataset(dataset_name, row_count, filters))
    print_heading("seconds", *dataset_names)
    for operation in all_timings[0]:
        print_row(operation, *(timings[operation] for timings in all_timings))


if __name__ == "__main__":
    main()
