"""Showing a testbed build as it goes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn

_PLAIN_LINES = 20


@contextmanager
def build_progress(console: Console) -> Iterator[Callable[[str, int, int, float], None]]:
    """Yield the function that a build calls after each step."""
    columns = (*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4f}"))
    bars = Progress(*columns, console=console, disable=not console.is_terminal)
    tasks: dict[str, TaskID] = {}

    def show(stage: str, step: int, steps: int, loss: float) -> None:
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=steps, loss=loss)
        bars.update(tasks[stage], completed=step, loss=loss)
        if bars.disable and (step == steps or step % max(1, steps // _PLAIN_LINES) == 0):
            console.print(f"{stage}: step {step}/{steps}, loss {loss:.4f}")

    with bars:
        yield show
