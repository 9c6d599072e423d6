"""Progress bars for terminals and notebooks; a line for each phase in a log."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)


@contextmanager
def phase(description: str, total: int = 0, *, shown: bool) -> Iterator[Callable[[int], None]]:
    """Show one phase of work, and give the function that counts its finished units."""
    console = Console(stderr=True) if shown else None
    if console is None or not (console.is_terminal or console.is_jupyter):
        if console:
            console.print(f"{description}...", markup=False, highlight=False, soft_wrap=True)
        yield lambda _: None
        return
    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(finished_text="✓"), text, BarColumn(), TaskProgressColumn())
    with Progress(*columns, TimeElapsedColumn(), console=console, refresh_per_second=4) as progress:
        task = progress.add_task(description, total=total or None)
        yield lambda count: progress.advance(task, count)
        progress.update(task, total=total or 1, completed=total or 1)
