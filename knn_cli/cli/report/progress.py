"""Show progress bars on a terminal, for work that lasts longer than a second."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

lazy from rich.console import Console
lazy from rich.live import Live
lazy from rich.progress_bar import ProgressBar
lazy from rich.table import Table
lazy from rich.text import Text

from knn_cli.cli.report.output import escape_text
from knn_cli.utils.parallel import ProgressCallback

DISPLAY_DELAY_SECONDS = 1.0


@dataclass(eq=False)
class _ProgressTask:
    title: str
    total: int | None  # None if unknown
    start_time: float  # from time.monotonic
    completed: int = 0

    def format_progress(self) -> str:
        if self.total:
            return f"{self.completed / self.total:.0%}"
        return f"{self.completed:,} rows" if self.completed else ""


class ProgressDisplay:
    """One transient line on standard error for each running task."""

    def __init__(self) -> None:
        self._tasks: list[_ProgressTask] = []
        self._lock = threading.RLock()
        self._live: Live | None = None

    @contextmanager
    def track_task(self, title: str, total: int | None) -> Iterator[ProgressCallback]:
        """Yield a callback that takes the number of newly completed steps."""
        task = _ProgressTask(title, total, time.monotonic())

        def advance_task(step_count: int) -> None:
            task.completed += step_count

        timer = threading.Timer(DISPLAY_DELAY_SECONDS, self._start_display)
        timer.daemon = True
        self._tasks.append(task)
        timer.start()
        try:
            yield advance_task
        finally:
            timer.cancel()
            with self._lock:
                self._tasks.remove(task)
                if self._live and not self._tasks:
                    self._live.stop()
                    self._live = None

    def _start_display(self) -> None:
        # The first call imports rich. It does so outside the lock, so that a task that ends need not wait.
        console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        live = Live(console=console, get_renderable=self._render_tasks, transient=True, redirect_stdout=False)
        with self._lock:
            if self._tasks and not self._live:
                self._live = live
                live.start(refresh=True)

    def _render_tasks(self) -> Table:
        grid = Table.grid(padding=(0, 1))
        for task_index, task in enumerate(list(self._tasks)):
            elapsed_seconds = time.monotonic() - task.start_time
            if elapsed_seconds > DISPLAY_DELAY_SECONDS / 2 or task_index == 0:
                bar = ProgressBar(task.total, task.completed, width=24)
                grid.add_row(Text(escape_text(task.title)), bar, task.format_progress(), f"{elapsed_seconds:.0f} s")
        return grid
