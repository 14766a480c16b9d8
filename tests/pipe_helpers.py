"""Run a command on standard input that arrives in exactly the given chunks."""

from itertools import pairwise
from pathlib import Path

import pytest

from knn_cli.io import stream


def split_bytes(data, offsets):
    """Return the non-empty chunks of `data` between the byte `offsets`."""
    boundaries = [0, *sorted(set(offsets)), len(data)]
    return [data[start:stop] for start, stop in pairwise(boundaries) if start < stop]


def list_fixed_chunkings(data):
    """Return three lists of chunks: all of `data`, its lines, and its single bytes."""
    return [[data], data.splitlines(keepends=True), split_bytes(data, range(len(data)))]


def run_with_chunks(knn, command, chunks):
    """Return the result of `command`, with each of `chunks` read from standard input as a separate batch."""
    read_file_chunks = stream.read_chunks

    def read_chunks(path):
        return iter(chunks) if path == stream.STANDARD_INPUT else read_file_chunks(path)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stream, "read_chunks", read_chunks)
        patch.setattr(stream, "coalesce_chunks", lambda input_chunks: input_chunks)
        return knn(command)


def run_on_file_and_pipes(knn, command, text):
    """Return the result for a file of `text`, after checking that each fixed chunking of a pipe has the same output."""
    data = text.encode()
    Path("queries.txt").write_bytes(data)
    file_result = knn(f"{command} queries.txt")
    expected_output = file_result.out.replace("queries.txt", "standard input")
    for chunks in list_fixed_chunkings(data):
        pipe_result = run_with_chunks(knn, f"{command} -", chunks)
        assert pipe_result.status == file_result.status, pipe_result.err
        assert pipe_result.out == expected_output
    return file_result
