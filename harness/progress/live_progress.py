"""A run on a terminal: progress, the running trials with their precision, and the leaderboard as it fills."""

import time
from collections import defaultdict
from itertools import islice

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.segment import SegmentLines
from rich.table import Table
from rich.text import Text

from harness.analysis.grouping import build_leaderboards
from harness.progress.plain_progress import PlainProgress, format_count, format_logged_values
from harness.records.record import Record
from harness.reporting.terminal import LeaderboardView
from harness.reporting.text_table import format_duration
from harness.running.observer import AttemptResult
from harness.running.planning.plan import Plan
from harness_datasets.support.terminal import escape_for_terminal

FRAME_SECONDS = 0.25
LEADERBOARD_SECONDS = 2.0
LEADERBOARD_TIME_FRACTION = 0.03
"""The maximum fraction of the driver's time spent on rendering the leaderboard."""


class LiveProgress(PlainProgress):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console
        self._live = Live(console=console, auto_refresh=False, transient=True, vertical_overflow="crop")
        self._records: defaultdict[str, list[Record]] = defaultdict(list)
        self._changed_dataset: str | None = None
        self._leaderboard: RenderableType = Text()
        self._started_at = self._next_frame = self._next_leaderboard = time.monotonic()

    def close(self) -> None:
        # rich draws its last frame uncropped, and cannot erase the part that scrolls off the screen.
        self._live.update("")
        self._live.stop()

    def log(self, text: str, style: str = "") -> None:
        self._console.print(Text(escape_for_terminal(text), style=style), soft_wrap=True)

    def on_plan(self, plan: Plan) -> None:
        super().on_plan(plan)
        if plan.missing:
            for record in plan.load_records() if plan.stored else ():
                self._records[record.setting.dataset].append(record)
            self._started_at = time.monotonic()
            self._live.start()
            self.tick()

    def on_trial_success(self, result: AttemptResult) -> None:
        record = result.record
        self._records[record.setting.dataset].append(record)
        self._changed_dataset = record.setting.dataset

    def tick(self) -> None:
        now = time.monotonic()
        if now < self._next_frame:
            return
        # Only one table fits, so show the dataset of the most recently finished trial.
        if self._changed_dataset and now >= self._next_leaderboard:
            leaderboard = LeaderboardView(build_leaderboards(self._records[self._changed_dataset]))
            self._leaderboard = SegmentLines(self._console.render_lines(leaderboard, pad=False), new_lines=True)
            self._changed_dataset = None
            self._next_leaderboard = now + max(
                LEADERBOARD_SECONDS, (time.monotonic() - now) / LEADERBOARD_TIME_FRACTION
            )
        self._live.update(
            Group(self._render_progress_bar(), self._render_running_trials(), Text(), self._leaderboard), refresh=True
        )
        self._next_frame = time.monotonic() + FRAME_SECONDS

    def _render_progress_bar(self) -> Table:
        cpu_workers, gpu_workers = self.workers
        text = Text(f" {self.ended_count:,}/{self.total_count:,}", style="bold")
        if self.failed_count:
            text.append(f", {self.failed_count:,} failed", style="red")
        text.append(f"  {format_duration(max(round(time.monotonic() - self._started_at), 1))} gone", style="not bold")
        if cpu_workers or gpu_workers:
            workers = (f"{gpu_workers} GPU + " if gpu_workers else "") + format_count(cpu_workers, "CPU worker")
            text.append(f", about {self.format_time_left()} left on {workers}", style="not bold")
        row = Table.grid(expand=True)
        row.add_column(ratio=1)
        row.add_column(no_wrap=True)
        row.add_row(ProgressBar(self.total_count, self.ended_count), text)
        return row

    def _render_running_trials(self) -> Table:
        # Keep one row per worker, even if empty, so that the leaderboard below does not move.
        row_count = min(max(sum(self.workers), 1), max(self._console.height // 4, 2))
        hidden_count = len(self.running) - row_count
        table = Table(box=None, pad_edge=False, header_style="dim")
        table.add_column(
            f"Running ({hidden_count:,} more)" if hidden_count > 0 else "Running", no_wrap=True, min_width=20
        )
        table.add_column("Dataset", no_wrap=True, max_width=self._console.width // 4)
        for heading in ("Repeat", "On", "Step", "Precision", "Time"):
            table.add_column(heading, justify="right", no_wrap=True)
        has_logs = any(progress.logged for progress in self.running)
        if has_logs:
            table.add_column("Logged", overflow="ellipsis", ratio=1)
        for progress in islice(self.running, row_count):
            cells = (
                progress.method,
                progress.dataset,
                str(progress.repeat),
                progress.device,
                str(progress.yield_count),
                f"{progress.precision:.1f}%" if progress.pick_count else "",
                format_duration(progress.seconds),
                *([format_logged_values(progress)] if has_logs else []),
            )
            table.add_row(*(Text(escape_for_terminal(cell), no_wrap=True, overflow="ellipsis") for cell in cells))
        for _ in range(-hidden_count):
            table.add_row()
        return table
