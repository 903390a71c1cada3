"""Streamed figures as TensorBoard's event files, in the run folder."""

import shutil
import time
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary

from orchestrator.progress.labels import file_name, method_label
from orchestrator.results.records import Report, TrialInfo
from orchestrator.storage.run_folder import TENSORBOARD, RunFolder


class TensorBoardWriter:
    """Tune's own logger would write among Tune's disposable state, and count reports as steps."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._writers: dict[str, Any] = {}

    def write(self, entry: TrialInfo, report: Report) -> None:
        run = file_name(f"{method_label(entry)}-{entry.trial_id}")
        name = f"{TENSORBOARD}/{file_name(entry.testbed)}/{run}"
        if report.step is not None:
            if name not in self._writers:
                folder = self._folder.path / name
                if not report.step:  # what an earlier try left
                    shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(parents=True, exist_ok=True)
                self._writers[name] = EventsWriter(str(folder / "events"))
            metrics = [Summary.Value(tag=k, simple_value=v) for k, v in report.metrics.items()]
            event = Event(wall_time=time.time(), step=report.step, summary=Summary(value=metrics))
            self._writers[name].write_event(event)
            self._writers[name].flush()
        if (report.status or report.error) and name in self._writers:
            self._writers.pop(name).close()
            self._folder.publish(name)
