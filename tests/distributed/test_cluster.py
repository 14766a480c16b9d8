"""Distributed search, tested against a real scheduler and worker processes on loopback."""

import json
import logging
import os
import socket
import subprocess
import sys
import time
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

from knn_cli.distributed import shard
from knn_cli.distributed.connection import connect_to_cluster
from knn_cli.distributed.statistics import DistributedStatistics
from knn_cli.preprocessing.dataset import create_numeric_dataset
from knn_cli.utils.parallel import ExecutionContext

KNN_COMMAND = [sys.executable, "-m", "knn_cli"]


@pytest.fixture(scope="module")
def cluster():
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=logging.CRITICAL, **loopback) as local_cluster:
        yield local_cluster


@pytest.fixture
def cluster_option(cluster):
    return f"--cluster {cluster.scheduler_address}"


@pytest.fixture
def table():
    """A table with ties, missing cells, spellings, an identifier, and a column that is numeric in some partitions."""
    rng = np.random.default_rng(0)
    row_count = 700
    frame = pd.DataFrame(
        {
            "n": rng.permutation(row_count),
            "grid": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(0, 5, row_count)),
            "size": rng.integers(0, 60, row_count) / 4,
            "doors": rng.choice(["2", "4", "more"], row_count),
            "class": rng.choice(["cat", "Cat", "dog", "eel"], row_count),
        }
    )
    frame = frame.sort_values(["doors", "class"])
    frame.to_csv("whole.csv", index=False)
    frame[::9].assign(size=frame["size"] + 0.125).to_csv("test.csv", index=False)
    return frame


def write_partitions(frame, boundaries, suffix="csv"):
    """Write `frame` to the directory "parts", split at the row indices `boundaries`."""
    Path("parts").mkdir()
    for number, (start, stop) in enumerate(zip([0, *boundaries], [*boundaries, len(frame)])):
        partition = frame[start:stop]
        write_file = partition.to_csv if suffix == "csv" else partition.to_parquet
        write_file(f"parts/{number}.{suffix}", index=False)


@pytest.mark.parametrize(
    ("boundaries", "suffix", "settings"),
    [
        ([1, 3, 3, 400], "csv", "--k 7"),
        ([100, 400], "csv", "--k 7 --balance --threshold CAT=0.3"),
        ([350], "parquet", "--scale zscore --weights distance --metric manhattan"),
        ([5, 200, 699], "parquet", "--label size --regress --ignore class"),
    ],
)
def test_any_partitioning_matches_a_single_file(knn, cluster_option, table, boundaries, suffix, settings):
    write_partitions(table, boundaries, suffix)
    for command in ("evaluate {} --json", "evaluate {} --json --test test.csv", "predict test.csv -m {} --json"):
        expected = knn(f"{command.format('whole.csv')} {settings}").lines
        assert knn(f"{command.format('parts')} {settings}").lines == expected
        assert knn(f"{command.format('parts')} {settings} {cluster_option}").lines == expected
        assert knn(f"{command.format('whole.csv')} {settings} {cluster_option}").lines == expected


def test_reports_name_the_partition_and_line(knn, cluster_option, table):
    write_partitions(table, [2, 300])
    for command in (
        "predict test.csv -m parts --explain --json",
        "predict -m parts --row 1,2,4 --explain",
        "predict -m parts --row size=3,doors=4 --explain",
        "neighbours parts --row size=3",
        "evaluate parts --errors",
        "evaluate parts -m parts --json",
    ):
        assert knn(f"{command} {cluster_option}").lines == knn(command).lines
    voter = json.loads(knn(f"predict test.csv -m parts --explain --json {cluster_option}").lines[-1])["neighbours"][0]
    assert Path(voter["source"]).read_text().splitlines()[voter["line"] - 1].lower().endswith(voter["label"].lower())


def test_distributed_medians_are_exact():
    rng = np.random.default_rng(1)
    for sizes in ([1, 1], [5000, 3, 20_000], [999] * 7):
        numbers = np.sort(rng.normal(size=(sum(sizes), 3)), axis=0)
        numbers[:, 1] = rng.permutation(numbers[:, 1]).round()
        numbers[1:][rng.random(len(numbers) - 1) < 0.5, 2] = np.nan
        partitions = [create_numeric_dataset(partition) for partition in np.split(numbers, np.cumsum(sizes)[:-1])]
        statistics = DistributedStatistics(
            partitions[0], lambda function, partitions=partitions: list(map(function, partitions))
        )
        assert statistics.median.tolist() == np.nanmedian(numbers, axis=0).tolist()


def test_a_killed_worker_changes_no_prediction(knn, cluster, table):
    write_partitions(table, [100, 200, 400])
    queries = Path("test.csv").read_text().splitlines(keepends=True)
    command = [*KNN_COMMAND, "predict", "-m", "parts", "--json", "--cluster", cluster.scheduler_address]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process, Client(cluster) as client:
        process.stdin.writelines(queries[:2])
        process.stdin.flush()
        first_line = process.stdout.readline()
        worker = max(client.has_what().items(), key=lambda pair: len(pair[1]))[0]
        psutil.Process(client.run(os.getpid, workers=[worker])[worker]).kill()
        remaining_lines = process.communicate("".join(queries[2:]), timeout=120)[0]
        client.wait_for_workers(2)
    assert first_line + remaining_lines == knn("predict test.csv -m parts --json").out


def test_an_invalid_cell_is_located_in_its_partition(knn, cluster_option, table):
    table = table.astype({"size": object})
    table.iloc[305, 2] = "1O"
    write_partitions(table, [300])
    assert knn(f"evaluate parts {cluster_option}").has_error("1.csv, line 7", "'1O'")


def test_invalid_rows_are_handled_as_without_a_cluster(knn, cluster_option, table):
    table = table.astype({"size": object})
    table.iloc[305, [2, 4]] = "1O", "fox"
    write_partitions(table, [300])
    Path("parts/0.csv").write_text(Path("parts/0.csv").read_text() + "1,2,3,4,5,6,7\n")
    for option in ("", "--skip-bad-rows"):
        assert knn(f"evaluate parts --json {option} {cluster_option}") == knn(f"evaluate parts --json {option}")


def test_partitions_recognize_training_rows_and_match_single_file_auc(knn, cluster_option, table):
    table = table[table["class"] != "eel"].drop(columns="n").sample(frac=1, random_state=0)
    # A third of the rows are equal, and the others all differ.
    table = table.assign(size=np.arange(len(table)) / 7)
    table.iloc[::3, :3] = 1.0, 0.5, "2"
    table.to_csv("whole.csv", index=False)
    table[100:400].to_csv("some.csv", index=False)
    write_partitions(table, [3, 200])
    for name in ("whole.csv", "some.csv"):
        report = knn(f"evaluate {name} -m parts --json {cluster_option}").json
        assert report == knn(f"evaluate {name} -m whole.csv --json").json
        assert (report["method"], "5 folds" in report["auc_note"]) == ("leave-one-out", True)


def test_partitions_recognize_rounded_rows_and_score_distinct_rows(knn, cluster_option):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(200, 3))).add_prefix("x").assign(label=rng.choice(["no", "yes"], 200))
    training = pd.concat([table[:100]] * 2)
    training.to_csv("whole.csv", index=False)
    table[99:].to_csv("test.csv", index=False, float_format="%.7g")
    write_partitions(training, [70])
    result = knn(f"evaluate test.csv -m parts --json {cluster_option}")
    assert result.json == knn("evaluate test.csv -m whole.csv --json").json
    assert "has 1 row of" in result.err
    assert "knn evaluate" in knn(f"predict test.csv -m parts {cluster_option}").err
    for source in ("parts", "whole.csv"):
        report = knn(f"evaluate {source} --json {cluster_option}").json
        assert report == knn("evaluate whole.csv --json").json
        assert report["without_duplicates"]["rows"] == 100


def test_an_undeclared_marker_in_one_partition_warns(knn, cluster_option, table, monkeypatch):
    monkeypatch.setattr("knn_cli.distributed.sharded.MAX_SAMPLE_ROWS", 60)
    table.iloc[305, 2] = -999
    write_partitions(table, [300])
    warnings = knn(f"evaluate parts {cluster_option}").err
    assert "1.csv, line 7: -999" in warnings
    assert warnings == knn("evaluate parts").err


def test_an_unreachable_scheduler_is_reported(knn, dating):
    with socket.socket() as reserved_socket:  # Bound by this process, and not listening.
        reserved_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved_socket.getsockname()[1]}"
        assert knn(f"evaluate {dating} --cluster {address}").has_error(address)


def test_unsupported_options_are_rejected_by_name(knn, dating, monkeypatch):
    for command, name in (("evaluate --folds 2", "--folds"), ("evaluate --group 1", "--group"), ("tune", "tune")):
        assert knn(f"{command} {dating} --cluster local").has_error(name, status=2)
    monkeypatch.setattr("knn_cli.utils.optional_dependencies.find_spec", lambda _: None)
    assert knn(f"evaluate {dating} --cluster local").has_error("dask[distributed]")


def test_local_listens_on_loopback_only_and_leaves_nothing_behind(dating):
    command = [*KNN_COMMAND, "predict", "-m", dating, "--cluster", "local", "--threads", "2"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        process.stdin.write(b"10000 10 0.5\n")
        assert process.stdout.readline() == b"smallDoses\n"
        processes = [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]
        sockets = [connection for member in processes for connection in member.net_connections()]
        listening_hosts = [connection.laddr.ip for connection in sockets if connection.status == "LISTEN"]
        assert set(listening_hosts) == {"127.0.0.1"}
        assert len(process.communicate(timeout=60)[1].splitlines()) == 1
    assert process.returncode == 0
    deadline = time.monotonic() + 30
    while any(map(is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert not any(map(is_alive, processes))


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    "query_options", ["", "test.csv --k 40", "--within 0.3", "test.csv --within 0", "--of 7 --id n"]
)
def test_neighbours_match_a_local_search(knn, cluster_option, table, query_options):
    write_partitions(table, [1, 3, 400])
    knn("train whole.csv -o labelled.npz --id n")
    for model in ("parts", "whole.csv", "labelled.npz"):
        assert (
            knn(f"neighbours {model} {query_options} {cluster_option}").lines
            == knn(f"neighbours {model} {query_options}").lines
        )


def test_a_wide_radius_and_pairs_on_a_cluster(knn, cluster_option, table, monkeypatch):
    monkeypatch.setattr("knn_cli.analysis.neighbours.CHUNK_SIZE", 5000)
    write_partitions(table, [300])
    for command in ("{} test.csv --within 9", "{} --pairs", "{} --pairs --within 0.1 --show all"):
        for model in ("parts", "whole.csv"):
            command_line = f"neighbours {command.format(model)}"
            assert knn(f"{command_line} {cluster_option}").lines == knn(command_line).lines


@pytest.mark.parametrize("max_cell_count", [1, 1000, 1 << 24])
def test_missing_values_only_in_queries_with_any_shard_size(knn, cluster_option, table, monkeypatch, max_cell_count):
    monkeypatch.setattr("knn_cli.distributed.loading.MAX_CELLS_PER_SHARD", max_cell_count)
    write_partitions(table.dropna(), [10, 20, 200, 210, 400])
    for command in ("predict test.csv -m parts --explain", "neighbours parts test.csv"):
        assert knn(f"{command} --json --id n {cluster_option}").lines == knn(f"{command} --json --id n").lines


def test_a_sample_includes_two_extremes_at_both_ends_of_each_column():
    rng = np.random.default_rng(2)
    numbers = rng.normal(size=(100_000, 5))
    numbers[:, 1] = np.sort(numbers[:, 1])
    numbers[:, 2] = numbers[:, 2].round()
    numbers[:, 3] = np.nan
    numbers[::7, 4] = np.nan
    sampled = shard.sample_with_extremes(create_numeric_dataset(numbers), 0.001).numbers
    assert len(sampled) < 130

    def get_extremes(column):
        return np.unique(column[~np.isnan(column)])[[0, 1, -2, -1]].tolist()

    for column_index in (0, 1, 2, 4):
        assert get_extremes(sampled[:, column_index]) == get_extremes(numbers[:, column_index])


def test_labels_in_a_separate_file(knn, cluster_option, table):
    table.drop(columns="class").to_csv("x.csv", index=False)
    table["class"].to_csv("y.csv", index=False)
    expected = knn("evaluate whole.csv --json").lines
    assert knn("evaluate x.csv --labels y.csv --json --cluster local --threads 1").lines == expected
    write_partitions(table.drop(columns="class"), [300])
    assert knn(f"evaluate parts --labels y.csv {cluster_option}").has_error("--labels", "directory")


def test_a_saved_group_is_excluded_and_limits_k(knn, cluster_option, table):
    knn("train whole.csv --group doors")
    assert knn(f"evaluate model.npz --json {cluster_option}").lines == knn("evaluate model.npz --json").lines
    assert knn(f"evaluate model.npz --k 600 {cluster_option}").has_error("can vote")


def test_a_result_that_is_slow_to_fetch_arrives(cluster, monkeypatch):
    class SlowToPickle:
        def __reduce__(self):
            time.sleep(0.3)
            return str, ("arrived",)

    monkeypatch.setattr("knn_cli.distributed.connection.POLL_INTERVAL_SECONDS", 0.1)
    with connect_to_cluster(cluster.scheduler_address, ExecutionContext()) as connection:
        assert connection.wait_for_result(connection.submit(lambda: SlowToPickle())) == "arrived"


def test_a_timeout_raised_by_a_task_propagates(cluster):
    def raise_timeout():
        raise TimeoutError("The network drive did not answer.")

    with (
        connect_to_cluster(cluster.scheduler_address, ExecutionContext()) as connection,
        pytest.raises(TimeoutError, match="network drive"),
    ):
        connection.wait_for_result(connection.submit(raise_timeout))


def test_comparison_and_predictions_file_match_a_local_run(knn, cluster_option, table):
    write_partitions(table, [2, 300])
    for path in ("parts", "whole.csv"):
        command = f"evaluate {path} --scale none,zscore --weights uniform,distance --json"
        assert knn(f"{command} {cluster_option}").lines == knn(command).lines
    assert knn("evaluate parts -o expected.csv").lines == knn(f"evaluate parts -o out.csv {cluster_option}").lines
    assert Path("out.csv").read_bytes() == Path("expected.csv").read_bytes()
