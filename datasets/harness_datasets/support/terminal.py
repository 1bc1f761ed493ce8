"""Terminal output: escaping of user text, and transient progress bars."""

import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager


@contextmanager
def show_progress(description: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Shows a progress bar if stderr is a terminal. Yields a callback that takes the completed count."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        yield lambda completed: None
        return
    with Progress(*Progress.get_default_columns()[:3], TimeElapsedColumn(), console=console, transient=True) as bar:
        task = bar.add_task(description, total=total)
        yield lambda completed: bar.update(task, completed=completed)


def track_progress[Item](items: Sequence[Item], description: str) -> Iterator[Item]:
    with show_progress(description, len(items)) as update_progress:
        for completed, item in enumerate(items):
            update_progress(completed)
            yield item


def escape_for_terminal(text: str) -> str:
    """Returns `text` with control characters, and characters that stdout cannot encode, as escape sequences."""
    text = "".join(repr(char)[1:-1] if unicodedata.category(char) == "Cc" else char for char in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
