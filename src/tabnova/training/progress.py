"""The progress bar of a training run."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

type LogRecord = dict[str, float]
# Called with the name of the stage, the completed fraction of it, and all the log records so far.
type ProgressCallback = Callable[[str, float, Sequence[LogRecord]], None]


@contextmanager
def show_progress(verbose: bool | str, format_record: Callable[[LogRecord], str]) -> Iterator[ProgressCallback]:
    """Yield a callback that writes a progress bar and the log to stderr.

    If stderr is not a terminal or a notebook, `verbose=True` writes only the log, and `verbose="auto"` nothing.
    """
    console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)
    is_interactive = console.is_terminal or console.is_jupyter
    if not (is_interactive if verbose == "auto" else verbose):
        yield lambda stage, fraction, log: None
        return
    columns = [
        TextColumn("{task.description}"),
        BarColumn(),
        TaskProgressColumn(),
        TimeRemainingColumn(),
        TextColumn("left"),
    ]
    with Progress(*columns, console=console, transient=True, redirect_stdout=False, disable=not is_interactive) as bar:
        task = bar.add_task("", total=1.0)
        printed_count = 0

        def update_progress(stage: str, fraction: float, log: Sequence[LogRecord]) -> None:
            nonlocal printed_count
            if stage != bar.tasks[0].description:
                bar.reset(task, description=stage)
            bar.update(task, completed=fraction)
            for record in log[printed_count:]:
                console.print(format_record(record))
            printed_count = len(log)

        yield update_progress
