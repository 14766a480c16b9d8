"""Time the whole `knn evaluate` process on a small file, against the equivalent scikit-learn script.

python benchmarks/startup.py [FILE]
"""

import statistics
import sys

from common import KNN, compile_bytecode, print_heading, print_row, run_process

from knn_cli.utils.sample_data import DATING_SAMPLE, get_sample_directory

RUN_COUNT = 11
SKLEARN_SCRIPT = """
import sys
import pandas as pd
from sklearn.metrics import classification_report
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import MinMaxScaler
table = pd.read_csv(sys.argv[1], sep="\\t", header=None)
model = KNeighborsClassifier(3).fit(MinMaxScaler().fit_transform(table.iloc[:, :-1]), table.iloc[:, -1])
print(classification_report(table.iloc[:, -1], model.predict(None)))
"""


def main() -> None:
    data_path = sys.argv[1] if len(sys.argv) > 1 else get_sample_directory() / DATING_SAMPLE
    compile_bytecode()
    knn_durations = []
    sklearn_durations = []
    for _ in range(RUN_COUNT):
        knn_durations.append(run_process([*KNN, "evaluate", data_path]).seconds)
        sklearn_durations.append(run_process([sys.executable, "-c", SKLEARN_SCRIPT, data_path]).seconds)
    knn_seconds = statistics.median(knn_durations)
    sklearn_seconds = statistics.median(sklearn_durations)
    print_heading("knn evaluate, s", "script, s", "ratio")
    print_row(knn_seconds, sklearn_seconds, sklearn_seconds / knn_seconds)


if __name__ == "__main__":
    main()
