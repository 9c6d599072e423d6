"""Progress bars for terminals and notebooks; a line for each phase in a log."""

import html
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    SpinnerColumn,
    TaskProgressColumn,
    TextColumn,
    TimeElapsedColumn,
)

type Advance = Callable[[int], None]

_REFRESHES_PER_SECOND = 4


def phase(description: str, total: int = 0, *, shown: bool) -> AbstractContextManager[Advance]:
    """Show one phase of work, and give the function that counts its finished units."""
    if shown:
        console = Console(stderr=True)
        if console.is_jupyter:
            return _in_notebook(description, total)
        if console.is_terminal:
            return _in_terminal(description, total, console)
        console.print(f"{description}...", markup=False, highlight=False, soft_wrap=True)
    return nullcontext(lambda _: None)


@contextmanager
def _in_terminal(description: str, total: int, console: Console) -> Iterator[Advance]:
    text = TextColumn("{task.description}", markup=False)
    columns = (SpinnerColumn(finished_text="✓"), text, BarColumn(), TaskProgressColumn())
    with Progress(
        *columns, TimeElapsedColumn(), console=console, refresh_per_second=_REFRESHES_PER_SECOND
    ) as progress:
        task = progress.add_task(description, total=total or None)
        yield lambda count: progress.advance(task, count)
        progress.update(task, total=total or 1, completed=total or 1)


@contextmanager
def _in_notebook(description: str, total: int) -> Iterator[Advance]:
    """A plain HTML bar that vanishes at the end. Rich's own would need ipywidgets."""
    from IPython.display import display

    done = 0
    started = drawn = time.monotonic()

    def bar() -> dict[str, str]:
        label, amount = f"{description}...", ""
        if done and total:
            elapsed = timedelta(seconds=int(drawn - started))
            label = f"{description}: {done / total:.0%} after {elapsed}"
            amount = f' value="{done}" max="{total}"'
        markup = f"<progress{amount}></progress> {html.escape(label)}"
        return {"text/plain": label, "text/html": markup}

    def advance(count: int) -> None:
        nonlocal done, drawn
        done += count
        if (now := time.monotonic()) - drawn >= 1 / _REFRESHES_PER_SECOND:
            drawn = now
            output.update(bar(), raw=True)

    output = display(bar(), raw=True, display_id=True)
    try:
        yield advance
    finally:
        output.update({"text/plain": "", "text/html": ""}, raw=True)
