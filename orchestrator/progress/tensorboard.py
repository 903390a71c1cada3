"""Writes streamed metrics as TensorBoard event files."""

import shutil
import time
from contextlib import suppress
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from lacuna.common.errors import WorkError
from orchestrator.progress.labels import file_name, method_label
from orchestrator.results.records import Report, TrialInfo
from orchestrator.storage.run_folder import TENSORBOARD, RunFolder


class TensorBoardWriter:
    """Writes metrics into the run folder, by training step.

    Tune's logger would use a temporary folder, and number the metrics by report.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._writers: dict[str, Any] = {}

    def write(self, trial: TrialInfo, report: Report) -> None:
        run = file_name(f"{method_label(trial)}-{trial.trial_id}")
        name = f"{TENSORBOARD}/{file_name(trial.testbed)}/{run}"
        if report.step is not None:
            if name not in self._writers:
                folder = self._folder.path / name
                if not report.step:  # remove an earlier attempt's events
                    shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)
                self._writers[name] = EventsWriter(str(folder / "events"))
            metrics = [Summary.Value(tag=k, simple_value=v) for k, v in report.metrics.items()]
            event = Event(wall_time=time.time(), step=report.step, summary=Summary(value=metrics))
            self._writers[name].write_event(event)
            self._writers[name].flush()
        if (report.status or report.error) and name in self._writers:
            self._close(name)

    def close(self) -> None:
        """Close and publish the events of the trials that still run."""
        for name in list(self._writers):
            with suppress(OSError, WorkError):  # the sweep may be ending for the same reason
                self._close(name)

    def _close(self, name: str) -> None:
        self._writers.pop(name).close()
        self._folder.publish(name)
