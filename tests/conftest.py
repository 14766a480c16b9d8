import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from knn_cli.cli.main import run
from knn_cli.cli.report import terminal
from knn_cli.utils.sample_data import get_sample_directory

settings.register_profile("seeded", derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
settings.load_profile("seeded")


@dataclass
class CommandResult:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out)

    @property
    def lines(self):
        assert self.status == 0, self.err
        return self.out.splitlines()

    def has_error(self, *fragments, status=1):
        """Return True if the command failed with an error line that contains every fragment."""
        assert self.status == status, self.out + self.err
        error = self.err.splitlines()[-1]
        return error.startswith("Error: ") and all(fragment in error for fragment in fragments)


@pytest.fixture(autouse=True)
def use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture
def knn(capfd):
    """Return a function that runs a command in this process. Only its first argument is split at spaces."""

    def run_command(line, *arguments):
        capfd.readouterr()
        terminal.get_console.cache_clear()  # A console remembers whether standard output was a terminal.
        status = run([*line.split(), *map(str, arguments)])
        result = CommandResult(status, *capfd.readouterr())
        assert "Template(" not in result.err, "a template string was formatted instead of rendered"
        return result

    return run_command


@pytest.fixture
def write():
    def write_file(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Path(name)

    return write_file


@pytest.fixture
def dating():
    """Copy the synthetic dating file to the working directory, and return its path."""
    return Path(shutil.copy(get_sample_directory() / "datingTestSet.txt", "datingTestSet.txt"))


@pytest.fixture
def public_data():
    if "KNN_TEST_DATA" not in os.environ:
        pytest.skip("KNN_TEST_DATA does not name the directory of public data")
    return Path(os.environ["KNN_TEST_DATA"])
