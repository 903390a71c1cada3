"""Shows a run's progress, as a live table in a terminal and as plain lines elsewhere."""

import time
from typing import Self

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.text import Text

from lacuna.auditing import protocol
from orchestrator.progress import summary
from orchestrator.progress.console import make_table, printable
from orchestrator.progress.labels import ParamLabels, format_metric, format_time_left, method_label
from orchestrator.results.records import CANCELLED, Report, RunManifest
from orchestrator.results.tables import TrialResults, results_table

_FRONT_INTERVAL_S = 1.0
_MOST_ENDED = 50
_SHOWN_OF_AN_ID = 6


class Monitor:
    """Shows the reports of `pending` trials. The caller adds to `records` as trials end."""

    def __init__(
        self, console: Console, manifest: RunManifest, records: TrialResults, pending: int
    ) -> None:
        self._console = console
        self._manifest = manifest
        self._records = records
        self._trials = {trial.trial_id: trial for trial in manifest.trials}
        self._params = ParamLabels(manifest.trials)
        self._several_seeds = len({trial.seed for trial in manifest.trials}) > 1
        self._ended = len(manifest.trials) - pending
        self._latest: dict[str, Report] = {}
        self._front: list[list[str]] = []
        self._front_due = 0.0
        interactive = console.is_terminal and not console.is_dumb_terminal
        self._live = Live(console=console, transient=True) if interactive else None

    def __enter__(self) -> Self:
        if self._live:
            self._update_front()
            self._live.update(self._render())
            self._live.start(refresh=True)
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def show(self, trial_id: str, report: Report) -> None:
        new = self._manifest.trials[len(self._trials) :]  # a search may have added trials
        self._trials |= {trial.trial_id: trial for trial in new}
        self._params.add(new)
        self._ended += bool(report.status) + sum(e.trial_id in self._records for e in new)
        if self._live:
            self._latest.pop(trial_id, None)
            self._latest[trial_id] = report
            for old in [k for k, report in self._latest.items() if report.status][:-_MOST_ENDED]:
                del self._latest[old]
        elif report.step != 0 or report.status:
            self._console.print(self._line(trial_id, report), soft_wrap=True)
        changed = bool(report.status) and self._update_front()
        if self._live:
            self._live.update(self._render())
        elif changed:
            names = "; ".join(f"{testbed} {method}" for testbed, method, *_ in self._front)
            self._console.print(f"front: {names or 'empty'}", soft_wrap=True)
        if not self._live and report.status and self._ended < self._manifest.expected:
            self._console.print(f"time left: {format_time_left(self._manifest.time_left)}")

    def _update_front(self) -> bool:
        started = time.monotonic()
        if self._manifest.command != "sweep" or started < self._front_due:
            return False
        before, results = self._front, results_table(self._manifest, self._records)
        self._front = summary.front_rows(self._manifest, results)
        # Delay the next update, so that this takes at most 1% of the driver's time.
        self._front_due = started + max(_FRONT_INTERVAL_S, 100 * (time.monotonic() - started))
        return self._front != before

    def names(self, trial_id: str) -> list[str]:
        """Return a trial's testbed, and its method with the settings that tell it from others."""
        trial = self._trials[trial_id]
        seed = f"seed={trial.seed}" if self._several_seeds else ""
        words = [method_label(trial), self._params(trial), seed]
        if trial.tuning:
            words.append("(validation)" if trial.validation else "(tuning)")
        return [printable(trial.testbed), " ".join(filter(None, words))]

    def _line(self, trial_id: str, report: Report) -> str:
        metrics = " ".join(
            f"{name}={format_metric(report.values[name], 3)}"
            for name in ("loss", *summary.shown_metrics(self._manifest))
            if report.values.get(name) is not None
        )
        if report.verdict and protocol.RECALL in self._manifest.scorers:
            metrics += f" verdict={report.verdict}"
        state = _state(report) if report.status or report.error else f"step {_state(report)}"
        head = f"[{self._ended}/{self._manifest.expected}] {' '.join(self.names(trial_id))}"
        rest = "" if state == CANCELLED else f": {report.error or metrics}"
        return printable(f"{head}: {state}{rest}")

    def _render(self) -> Group:
        # Show the running trials first, then the latest to end, as far as the screen has room.
        room = max(4, self._console.height - len(self._front) - 10)
        recent = list(self._latest.items())[::-1]
        recent.sort(key=lambda item: bool(item[1].status))
        metrics = summary.shown_metrics(self._manifest)
        rows = []
        for trial_id, report in recent[:room]:
            values = [format_metric(report.values.get(m), summary.digits(m)) for m in metrics]
            rows.append(
                [trial_id[:_SHOWN_OF_AN_ID], *self.names(trial_id), _state(report), *values]
            )
        head = ["trial", "testbed", "method", "step", *summary.metric_heads(metrics)]
        total = self._manifest.expected
        front = summary.front_table(self._manifest, self._front)
        return Group(
            Text(printable(f"{self._manifest.name}: {self._ended} of {total} trials have ended")),
            Text(f"time left: {format_time_left(self._manifest.time_left)}"),
            ProgressBar(total, self._ended, width=40),
            Text(),
            make_table("Trials", head, rows, left=3) if rows else Text("Starting workers..."),
            Group(Text(), front) if self._front else Group(),
        )


def _state(report: Report) -> str:
    if report.error == CANCELLED:
        return CANCELLED
    if report.status or report.error:
        return report.status or "retrying"
    return f"{report.step}/{report.steps}" if report.steps else str(report.step)
