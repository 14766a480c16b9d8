"""Benchmark short texts: the command against scikit-learn, the search alone against sparse_dot_topn, and memory.

The texts are the descriptions of Debian's packages, from `apt-cache dumpavail`, and the labels are their sections.
"""

import csv
import random
import re
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from common import KNN, compile_bytecode, measure_min_time, print_heading, print_row, run_fastest, run_process
lazy import pandas as pd
lazy from scipy.sparse import csr_matrix
lazy from sparse_dot_topn import sp_matmul_topn

lazy from knn_cli import KNNClassifier
lazy from knn_cli.utils.parallel import ExecutionContext

TRAIN_COUNT = 45_000
TEST_COUNT = 5_000
MEMORY_ROW_COUNT = 1_000_000
SKLEARN_SCRIPT = """
import sys
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline, make_union
train, test = (pd.read_csv(path, keep_default_na=False) for path in sys.argv[1:3])
vectorizer = TfidfVectorizer()
if sys.argv[3] == "words and 3-grams":
    vectorizer = make_union(vectorizer, TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 3)))
model = make_pipeline(vectorizer, KNeighborsClassifier(3, n_jobs=-1)).fit(train.text, train.section)
print(f"{model.score(test.text, test.section):.1%}")
"""

type LabelledText = tuple[str, str]  # (description, section)


def load_package_descriptions() -> list[LabelledText]:
    """Return the rows in a reproducible random order."""
    package_index = subprocess.run(["apt-cache", "dumpavail"], capture_output=True, text=True, check=True).stdout
    stanzas = package_index.split("\n\n")
    packages = (dict(re.findall(r"^(Description|Section): (.*)", stanza, re.MULTILINE)) for stanza in stanzas)
    rows = sorted((fields["Description"], fields["Section"]) for fields in packages if len(fields) == 2)
    random.Random(0).shuffle(rows)
    return rows


def write_texts(path: Path, rows: list[LabelledText]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "section"), *rows])
    return path


def benchmark_process(rows: list[LabelledText], directory: Path) -> None:
    train_path = write_texts(directory / "train.csv", rows[:TRAIN_COUNT])
    test_path = write_texts(directory / "test.csv", rows[TRAIN_COUNT : TRAIN_COUNT + TEST_COUNT])
    print_heading(f"{TRAIN_COUNT:,} and {TEST_COUNT:,} texts", "seconds", "times knn's", "MB", "accuracy")
    knn_result = run_fastest(4, [*KNN, "evaluate", train_path, "--test", test_path])
    accuracy = re.findall(r"Accuracy +(\S+)", knn_result.stdout)[0]
    print_row("knn evaluate", knn_result.seconds, 1.0, round(knn_result.megabytes), accuracy)
    for terms in ("words", "words and 3-grams"):
        result = run_process([sys.executable, "-c", SKLEARN_SCRIPT, train_path, test_path, terms])
        ratio = result.seconds / knn_result.seconds
        print_row(f"scikit-learn, {terms}", result.seconds, ratio, round(result.megabytes), result.stdout.strip())


def benchmark_search(rows: list[LabelledText]) -> None:
    """Both libraries get the same TF-IDF matrices. knn's time includes term weighting and float64 re-ranking."""
    frame = pd.DataFrame(rows[: TRAIN_COUNT + TEST_COUNT], columns=["text", "section"])
    context = ExecutionContext()
    full_model = KNNClassifier(text="text").fit(frame[["text"]], frame.section).model_
    model = full_model.refit_on(full_model.dataset.take(slice(TRAIN_COUNT)))
    queries = full_model.dataset.take(slice(TRAIN_COUNT, None))
    transform = model.preprocessor.transforms[0]
    train_matrix = transform.to_matrix(model.dataset.sparse[0], "none")
    query_matrix = transform.to_matrix(queries.sparse[0], "none")
    print_heading("The search alone, k = 3", "seconds")
    print_row("knn", measure_min_time(4, lambda: replace(model).predict(queries, context)))
    for dtype in ("float64", "float32"):
        operands = (csr_matrix(query_matrix, dtype=dtype), csr_matrix(train_matrix.T, dtype=dtype))
        seconds = measure_min_time(2, partial(sp_matmul_topn, *operands, top_n=3, n_threads=context.worker_count))
        print_row(f"sparse_dot_topn, {dtype}", seconds)


def benchmark_memory(rows: list[LabelledText], directory: Path) -> None:
    """Each text joins two descriptions, so that there are few duplicates."""
    rng = random.Random(1)
    pairs = zip(rng.choices(rows, k=MEMORY_ROW_COUNT), rng.choices(rows, k=MEMORY_ROW_COUNT))
    joined_rows = [(f"{first} {second}", label) for (first, label), (second, _) in pairs]
    data_path = write_texts(directory / "many.csv", joined_rows)
    model_path = directory / "many.npz"
    print_heading(f"{MEMORY_ROW_COUNT:,} texts", "seconds", "MB")
    train_result = run_process([*KNN, "train", data_path, "-o", model_path])
    print_row("knn train", train_result.seconds, round(train_result.megabytes))
    predict_result = run_process([*KNN, "predict", "-m", model_path, "--row", "a library for reading pictures"])
    print_row("knn predict --row", predict_result.seconds, round(predict_result.megabytes))


def main() -> None:
    compile_bytecode()
    rows = load_package_descriptions()
    sections = sys.argv[1:] or ["process", "search", "memory"]
    with tempfile.TemporaryDirectory() as directory:
        if "process" in sections:
            benchmark_process(rows, Path(directory))
        if "search" in sections:
            benchmark_search(rows)
        if "memory" in sections:
            benchmark_memory(rows, Path(directory))


if __name__ == "__main__":
    main()
