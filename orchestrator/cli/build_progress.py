"""Shows the progress of a testbed build."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TaskID, TextColumn

from lacuna.testbeds.building.stages import BuildProgress
from orchestrator.progress.console import printable

_PLAIN_LINES = 20
_MOST_SILENT_STEPS = 100


@contextmanager
def build_progress(console: Console) -> Iterator[Callable[[BuildProgress | str], None]]:
    """Yield the function that a build calls after each step, and with its notes."""
    columns = (*Progress.get_default_columns(), TextColumn("loss {task.fields[loss]:.4f}"))
    bars = Progress(*columns, console=console, disable=not console.is_terminal)
    tasks: dict[str, TaskID] = {}

    def show(update: BuildProgress | str) -> None:
        if isinstance(update, str):
            console.print(printable(f"note: {update}"), soft_wrap=True)
            return
        stage, step, steps, loss = update.stage, update.step, update.steps, update.loss
        if stage not in tasks:
            tasks[stage] = bars.add_task(stage, total=steps, completed=step, loss=loss)
        bars.update(tasks[stage], completed=step, loss=loss)
        every = max(1, min(_MOST_SILENT_STEPS, steps // _PLAIN_LINES))
        if bars.disable and (step == steps or step % every == 0):
            console.print(f"{stage}: step {step}/{steps}, loss {loss:.4f}")

    with bars:
        yield show
