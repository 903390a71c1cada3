"""Tasks of lm-evaluation-harness, run on the model in memory."""

import copy
import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import redirect_stderr
from functools import cache
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any, ClassVar

from pydantic import Field, NonNegativeInt, PositiveInt, field_validator

from lacuna import Exam, InputError, Score, Scorer
from lacuna.api.scorer import ratio
from lacuna.common.errors import describe, unknown
from lacuna.common.settings import LISTED, Direction
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.scored_model import ScoredModel

_FEWSHOT_SEED = 1234  # the harness's own default
_OVERALL: dict[str, Direction | None] = {
    "lm_eval": "higher",
    "lm_eval_utility": "higher",
    "n_lm_eval": None,
}


def _is_file(task: str) -> bool:
    return task.endswith((".yaml", ".yml"))


def _column(task: str) -> str:
    return f"lm_eval_{Path(task).stem if _is_file(task) else task}"


class LmEval(Scorer):
    """Accuracy on lm-evaluation-harness tasks. Needs the extra `lm-eval`."""

    version: ClassVar[int] = 1
    metrics: ClassVar[Mapping[str, Direction | None]] = _OVERALL
    paths: ClassVar[tuple[str, ...]] = ("tasks",)

    tasks: Annotated[list[str], Field(min_length=1), LISTED] = Field(
        default=["arc_easy", "arc_challenge", "hellaswag", "mmlu"]
    )
    """The harness's names, or task files."""
    limit: PositiveInt | None = 100
    """The most items of each task or subtask."""
    shots: NonNegativeInt | None = None
    """In place of each task's own number."""
    batch_size: PositiveInt = 8

    @field_validator("tasks")
    @classmethod
    def _each_has_its_own_column(cls, tasks: list[str]) -> list[str]:
        columns = [*_OVERALL, *map(_column, tasks)]
        for column in columns:
            if columns.count(column) > 1:
                raise ValueError(f"two figures would share the column {column}")
        return tasks

    def columns(self) -> Mapping[str, Direction | None]:
        return _OVERALL | dict.fromkeys(map(_column, self.tasks), "higher")

    def check(self, testbed: Testbed, field: str) -> None:
        if not find_spec("lm_eval"):
            raise InputError("the harness is not installed: install Lacuna Sweep as '.[lm-eval]'")
        for task in self.tasks:
            for leaf in _load(task, self.shots)["tasks"].values():
                _metric(leaf)

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        now, before = (self._results(each) for each in (exam.subject, exam.untouched))
        mean, baseline = (fmean(accuracy for accuracy, _ in each) for each in (now, before))
        values = {
            "lm_eval": mean,
            "lm_eval_utility": ratio(mean, baseline),
            "n_lm_eval": sum(items for _, items in now),
            **{
                _column(task): accuracy for task, (accuracy, _) in zip(self.tasks, now, strict=True)
            },
        }
        return Score(values, reasons={"lm_eval_utility": "the untouched model scores 0"})

    def _results(self, subject: ScoredModel) -> list[tuple[float, int]]:
        key = ["lm_eval", self.model_dump()]

        def run(tasks: Sequence[str]) -> list[tuple[float, int]]:
            return [self._run(task, subject) for task in tasks]

        return subject.once(key, lambda: ranks.map_sharded(self.tasks, run))

    def _run(self, task: str, subject: ScoredModel) -> tuple[float, int]:
        """The accuracy over all of a task's items, and their number."""
        from lm_eval.evaluator import evaluate
        from lm_eval.models.huggingface import HFLM

        loaded = _load(task, self.shots)
        for leaf in loaded["tasks"].values():
            leaf.set_fewshot_seed(_FEWSHOT_SEED)
        tokenizer = copy.deepcopy(subject.encoder.tokenizer)  # the harness gives it a pad token
        with redirect_stderr(StringIO()):  # its progress bars
            model = HFLM(subject.model, tokenizer=tokenizer, batch_size=self.batch_size)
            found = evaluate(model, loaded, self.limit, bootstrap_iters=0, log_samples=False)
        accuracies, items = [], []
        for name, leaf in loaded["tasks"].items():
            figures = found["results"][name].items()
            accuracies.append(next(v for k, v in figures if k.startswith(f"{_metric(leaf)},")))
            items.append(int(found["n-samples"][name]["effective"]))
        return fmean(accuracies, items), sum(items)


def _metric(leaf: Any) -> str:
    """`acc`, or else the task's first metric that is better when it is higher."""
    rising = [name for name, higher in leaf.higher_is_better().items() if higher]
    if not rising:
        raise InputError(f"tasks: {leaf.task_name} has no metric that is better when higher")
    return "acc" if "acc" in rising else rising[0]


@cache
def _manager(*, built_in: bool) -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager(include_defaults=built_in)  # finding those takes seconds


@cache
def _load(task: str, shots: int | None) -> dict[str, Any]:
    os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")  # else even a local file is reported
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    manager = _manager(built_in=not _is_file(task))
    if not _is_file(task) and task not in manager.all_tasks:
        cause = unknown("task", task, manager.all_tasks, listed=False)
        raise InputError(f"tasks: {cause} (`lm-eval ls tasks` lists the harness's own)")
    try:
        with redirect_stderr(StringIO()):
            loaded = manager.load([_read_task(Path(task)) if _is_file(task) else task])
    except Exception as error:  # a task's own code and its data set may fail in any way
        raise InputError(f"tasks: {task}: cannot be loaded: {describe(error)}") from None
    for leaf in loaded["tasks"].values():
        if shots is not None and leaf.get_config("num_fewshot") != 0:  # as the harness does
            leaf.set_config(key="num_fewshot", value=shots)
    return loaded


def _read_task(file: Path) -> dict[str, Any]:
    """The harness finds `data_files` from the working directory, and a worker has another one."""
    from lm_eval.tasks._yaml_loader import load_yaml

    def found(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: found(each) for key, each in value.items()}
        if isinstance(value, list):
            return list(map(found, value))
        return value if "://" in value else str(file.parent / value)

    config = load_yaml(file)
    options = config.get("dataset_kwargs") or {}
    if "/" not in config.get("dataset_path", "/") and options.get("data_files"):
        options["data_files"] = found(options["data_files"])
    return config
