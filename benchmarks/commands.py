"""Time evaluate --test and predict against a pandas and scikit-learn script: python benchmarks/commands.py"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from common import (
    CLUSTER_COUNT,
    KNN,
    compile_bytecode,
    make_clusters,
    measure_min_time,
    print_heading,
    print_row,
    run_process,
)

SKLEARN_SCRIPT = """
import sys
import pandas as pd
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler
train = pd.read_csv(sys.argv[2])
test = pd.read_csv(sys.argv[3])
X_train = pd.get_dummies(train.drop(columns="class"))
X_test = pd.get_dummies(test.drop(columns="class")).reindex(columns=X_train.columns, fill_value=0)
medians = X_train.median()
scaler = MinMaxScaler()
model = KNeighborsClassifier(3, n_jobs=-1).fit(scaler.fit_transform(X_train.fillna(medians)), train["class"])
y_pred = model.predict(scaler.transform(X_test.fillna(medians)))
if sys.argv[1] == "predict":
    print("\\n".join(y_pred))
else:
    from sklearn.metrics import classification_report
    print(classification_report(test["class"], y_pred))
"""
# (table_type, training row_count, column_count). The test file has a fifth as many rows.
TABLE_SHAPES = [
    *(("tall", row_count, 5) for row_count in (1_000, 10_000, 30_000, 100_000, 300_000, 1_000_000)),
    *(("mixed", row_count, 9) for row_count in (1_000, 10_000, 30_000, 100_000)),
    *(("wide", row_count, 200) for row_count in (1_000, 10_000, 30_000, 100_000)),
]
CLASS_NAMES = np.array([f"kind{index}" for index in range(CLUSTER_COUNT)])


def write_train_and_test(directory: Path, table_type: str, row_count: int, column_count: int) -> tuple[Path, Path]:
    matrix, labels = make_clusters(row_count + row_count // 5, column_count, seed=9)
    frame = pd.DataFrame(matrix.round(4)).add_prefix("x")
    if table_type == "mixed":
        for name in frame.columns[:3]:
            frame[name] = pd.qcut(frame[name], 5, labels=["none", "low", "some", "high", "full"])
        frame["x3"] = frame["x3"].where(np.arange(len(frame)) % 37 > 0)
    frame["class"] = CLASS_NAMES[labels]
    train_path = directory / "train.csv"
    test_path = directory / "test.csv"
    frame[:row_count].to_csv(train_path, index=False)
    frame[row_count:].to_csv(test_path, index=False)
    return train_path, test_path


def time_command(*command: object) -> float:
    return measure_min_time(3, lambda: run_process(list(command)), time_budget=3)


def compare_with_sklearn(directory: Path) -> None:
    print_heading("table", "evaluate --test, s", "script, s", "ratio", "predict, s", "script, s", "ratio")
    for table_type, row_count, column_count in TABLE_SHAPES:
        train_path, test_path = write_train_and_test(directory, table_type, row_count, column_count)
        cells = []
        for arguments in (("evaluate", train_path, "--test", test_path), ("predict", test_path, "-m", train_path)):
            knn_seconds = time_command(*KNN, *arguments)
            sklearn_seconds = time_command(sys.executable, "-c", SKLEARN_SCRIPT, arguments[0], train_path, test_path)
            cells += [knn_seconds, sklearn_seconds, sklearn_seconds / knn_seconds]
        print_row(f"{table_type} {row_count:,} x {column_count}", *cells)


def main() -> None:
    compile_bytecode()
    with tempfile.TemporaryDirectory() as directory:
        compare_with_sklearn(Path(directory))


if __name__ == "__main__":
    main()
