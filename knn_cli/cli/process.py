"""Configure the process's standard streams and termination signals."""

import errno
import io
import os
import signal
import sys
from typing import Any, TextIO


class _PipeWriter(io.BufferedIOBase):
    """Forward bytes to a pipe or file. A closed pipe raises BrokenPipeError on every platform."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._stream.fileno()

    def write(self, data: Any) -> int:
        try:
            remaining = memoryview(data)
            while remaining:  # Under `python -u`, a write may be partial.
                written_count = self._stream.buffer.write(remaining)
                remaining = remaining[written_count:]
            self._stream.buffer.flush()
        except OSError as error:
            if error.errno == errno.EINVAL:  # Windows reports a closed pipe as EINVAL.
                raise BrokenPipeError(errno.EPIPE, error.strerror) from None
            raise
        return len(data)


def prepare_streams() -> None:
    """Encode output to pipes and files as UTF-8, and connect closed streams to the null device.

    A terminal keeps its encoding.
    """
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # This takes the lowest free descriptor, the stream's own, which an output file would otherwise get.
            descriptor = os.open(os.devnull, os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode))
    for name in ("stdout", "stderr"):
        stream = getattr(sys, name)
        if stream.isatty():
            stream.reconfigure(errors="backslashreplace")
        else:
            writer: Any = _PipeWriter(stream)
            setattr(sys, name, io.TextIOWrapper(writer, "utf-8", "backslashreplace", line_buffering=True))


class TerminationSignalHandler:
    """Make SIGTERM and SIGHUP unwind the main thread as Ctrl-C does, so that temporary files are removed."""

    def __init__(self) -> None:
        self._received_signal: int | None = None
        for name in ("SIGTERM", "SIGHUP"):
            signal_number = getattr(signal, name, None)
            # Windows has no SIGHUP, and under nohup it stays ignored.
            if signal_number and signal.getsignal(signal_number) == signal.SIG_DFL:
                signal.signal(signal_number, self._handle_signal)

    def _handle_signal(self, signal_number: int, frame: object) -> None:
        self._received_signal = signal_number
        if not isinstance(sys.exception(), KeyboardInterrupt):  # A second signal must not interrupt the clean-up.
            raise KeyboardInterrupt

    def reraise_signal(self) -> None:
        """Terminate by the signal that was received, if any, so that the parent process sees the cause."""
        if self._received_signal:
            signal.signal(self._received_signal, signal.SIG_DFL)
            signal.raise_signal(self._received_signal)
            os._exit(128 + self._received_signal)  # PID 1 in a container survives its own signal.
