"""Behaviour that needs a subprocess: pipes, terminals, signals and imports."""

import os
import select
import signal
import subprocess
import sys
import time
from subprocess import PIPE

import numpy as np
import pytest

KNN = [sys.executable, "-m", "knn_cli"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="needs a pseudo-terminal")


def run_process(command_line, stdin=b"", **environment):
    return subprocess.run([*KNN, *command_line.split()], input=stdin, capture_output=True, env=os.environ | environment)


class TerminalSession:
    def __init__(self, command_line):
        self.output = ""
        self.descriptor, child_descriptor = os.openpty()
        environment = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
        self.process = subprocess.Popen(
            [*KNN, *command_line.split()],
            stdin=child_descriptor,
            stdout=child_descriptor,
            stderr=child_descriptor,
            env=environment,
        )
        os.close(child_descriptor)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.descriptor)

    def wait_for_text(self, text):
        """Return whether `text` appears in the output before the timeout."""
        deadline = time.monotonic() + 120
        while text not in self.output and time.monotonic() < deadline:
            if select.select([self.descriptor], [], [], 1)[0]:
                self.output += os.read(self.descriptor, 65536).decode(errors="replace")
        return text in self.output

    def send_text(self, text):
        os.write(self.descriptor, text.encode())


@posix_only
def test_interactive_on_terminal():
    with TerminalSession("interactive") as terminal:
        for prompt, response in (("games? ", "10\n"), ("miles earned per year? ", "10000\n"), ("cream", "0.5\n")):
            assert terminal.wait_for_text(prompt)
            terminal.send_text(response)
        assert terminal.wait_for_text("this person: in small doses")
        assert terminal.wait_for_text("Another?")
        terminal.send_text("\x04")
        assert terminal.process.wait(60) == 0


@posix_only
def test_long_run_shows_progress_and_stops_on_sigint():
    rng = np.random.default_rng(0)
    np.savetxt("d.txt", rng.integers(0, 10, (60_000, 60)), "%d")
    with TerminalSession("evaluate d.txt --p 2.5 --threads 1") as terminal:
        assert terminal.wait_for_text("Searching")
        assert terminal.wait_for_text("%")
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.process.wait(60) == 130


@posix_only
def test_predict_without_input_on_terminal_is_usage_error(dating):
    with TerminalSession(f"predict -m {dating}") as terminal:
        assert terminal.wait_for_text("--row")
        assert terminal.process.wait(60) == 2


@posix_only
def test_label_escape_codes_are_escaped_only_on_terminal(write):
    write("d.txt", "0\t\x1b[31mA\n9\tB\n")
    with TerminalSession("predict -m d.txt --k 1 --row 0") as terminal:
        assert terminal.wait_for_text("\\x1b[31mA")
    assert run_process("predict -m d.txt --k 1 --row 0").stdout == b"\x1b[31mA\n"


def test_each_prediction_is_flushed_to_pipe(write):
    write("d.txt", "0 A\n9 B\n")
    with subprocess.Popen([*KNN, "predict", "-m", "d.txt", "--k", "1"], stdin=PIPE, stdout=PIPE, bufsize=0) as process:
        for query, label in ((b"1\n", b"A\n"), (b"8\r\n", b"B\n"), (b"\n2\n", b"\n"), (b"", b"A\n")):
            process.stdin.write(query)
            assert process.stdout.readline() == label
    assert process.returncode == 0


def test_closed_pipe_exits_without_error(write):
    arguments = [*KNN, "predict", write("q.txt", "1\n" * 500_000), "-m", write("d.txt", "0 A\n9 B\n"), "--k", "1"]
    with subprocess.Popen(arguments, stdout=PIPE, stderr=PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.wait(60), len(process.stderr.readlines())) == (0, 1)


def test_piped_output_is_utf8_in_ascii_locale(write):
    write("d.txt", "0\t猫\n1\t猫\n8\t[red]$x$\n9\t[red]$x$\n")
    ascii_only = {"LC_ALL": "C", "PYTHONIOENCODING": "ascii", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert run_process("predict -m d.txt --k 1", b"0\n", **ascii_only).stdout.decode() == "猫\n"
    report = run_process("evaluate d.txt --k 1", **ascii_only).stdout.decode()
    assert "[red]$x$" in report
    assert "猫" in report
    assert "猫" in run_process("evaluate d.txt --ignore 猫", PYTHONIOENCODING="ascii").stderr.decode()


@posix_only
def test_terminal_keeps_its_encoding(write, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    write("d.txt", "0\t猫\n9\tB\n")
    with TerminalSession("predict -m d.txt --k 1 --row 0") as terminal:
        assert terminal.wait_for_text("\\u732b")


@posix_only
@pytest.mark.parametrize("redirections", ["<&-", ">&-", "2>&-", "<&- >&- 2>&-"])
def test_closed_standard_streams_are_tolerated(redirections, dating):
    for command_line in (f"train {dating}", "predict"):
        result = subprocess.run(
            ["sh", "-c", f'"$@" {redirections}', "sh", *KNN, *command_line.split()], input=b"", capture_output=True
        )
        assert result.returncode == 0, result.stderr
    assert run_process("predict --row 10000,10,0.5").stdout == b"smallDoses\n"


@posix_only
def test_closed_stderr_does_not_stop_command(write):
    write("d.csv", "x,label\n0,A\n?,A\n9,B\n")
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)
    result = subprocess.run(
        [*KNN, "predict", "-m", "d.csv", "--k", "1", "--row", "9"], stdout=PIPE, stderr=write_descriptor
    )
    os.close(write_descriptor)
    assert result.stdout == b"B\n"


@pytest.mark.parametrize(
    "command_line", ["predict -m {} --row 1,1,1 --explain", "evaluate {}", "evaluate {} --json", "--help"]
)
def test_windows_closed_pipe_error_exits_without_error(command_line, dating):
    program = """
import errno, io, sys
class ClosedPipe(io.FileIO):
    def write(self, data):
        raise OSError(errno.EINVAL, "Invalid argument")
sys.stdout = io.TextIOWrapper(io.BufferedWriter(ClosedPipe(1, "w")))
from knn_cli.cli.main import main
main()
"""
    result = subprocess.run([sys.executable, "-c", program, *command_line.format(dating).split()], capture_output=True)
    assert (result.returncode, b"Error" in result.stderr) == (0, False)


@posix_only
@pytest.mark.parametrize(("signal_name", "launcher"), [("SIGTERM", []), ("SIGHUP", []), ("SIGHUP", ["nohup"])])
def test_signal_leaves_no_temporary_file(signal_name, launcher, write, tmp_path):
    arguments = [*launcher, *KNN, "predict", "-m", write("d.txt", "0 A\n9 B\n"), "--k", "1", "-o", "out.csv"]

    def reset_sighup():
        # The child would inherit an ignored SIGHUP if pytest itself runs under nohup.
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with subprocess.Popen(
        arguments, stdin=PIPE, stdout=PIPE, stderr=PIPE, bufsize=0, preexec_fn=reset_sighup
    ) as process:
        process.stdin.write(b"1\n")
        while len(list(tmp_path.iterdir())) < 2 and process.poll() is None:
            time.sleep(0.02)
        process.send_signal(signal.Signals[signal_name])
        if launcher:
            process.stdin.close()
        assert process.wait(60) == (0 if launcher else -signal.Signals[signal_name])
    assert {path.name for path in tmp_path.iterdir()} == ({"d.txt", "out.csv"} if launcher else {"d.txt"})


def test_small_run_imports_no_heavy_modules(dating):
    imports = run_process(f"evaluate {dating}", PYTHONPROFILEIMPORTTIME="1").stderr.decode()
    modules = {line.rpartition("|")[2].strip() for line in imports.splitlines()}
    assert "numpy" in modules
    assert not modules & {"pandas", "numba", "matplotlib", "dask", "scipy", "PIL", "python_calamine", "threadpoolctl"}
    assert not modules & {"zipfile", "tarfile", "gzip", "pyarrow.parquet", "pyarrow.json", "pyarrow.dataset"}


def test_version_help_and_completion():
    assert run_process("--version").stdout.startswith(b"knn 0.")
    text = run_process("--help").stdout.decode()
    assert sorted(["evaluate ", "train ", "predict ", "interactive "], key=text.index)[-1] == "interactive "
    completion = {"_KNN_COMPLETE": "complete_bash", "COMP_WORDS": "knn evaluate --met", "COMP_CWORD": "2"}
    assert run_process("", **completion).stdout.split() == [b"--metric"]
