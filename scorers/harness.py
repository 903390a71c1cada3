"""Runs tasks of lm-evaluation-harness. No other module uses the harness or its private API."""

import copy
import glob
import inspect
import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import cache
from importlib.util import find_spec
from io import StringIO
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import NonNegativeInt, PositiveInt, field_validator

from lacuna import Exam, InputError, Score, Scorer
from lacuna.common.errors import describe, unknown
from lacuna.common.files import user_path
from lacuna.common.metrics import Metrics, ratio
from lacuna.common.settings import OneOrMore
from lacuna.data.data_sets import import_datasets
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.evaluation.scored_model import ScoredModel

_FEWSHOT_SEED = 1234  # the harness's own default
_OVERALL: Metrics = {"lm_eval": "higher", "lm_eval_utility": "higher", "n_lm_eval": None}


def _is_file(task: str) -> bool:
    return task.endswith((".yaml", ".yml"))


def _column(task: str) -> str:
    return f"lm_eval_{Path(task).stem if _is_file(task) else task}"


class LmEval(Scorer):
    """Accuracy on lm-evaluation-harness tasks. Needs the extra `lm-eval`."""

    version = 1
    metrics = _OVERALL
    paths = ("tasks",)

    tasks: OneOrMore[str] = ["arc_easy", "arc_challenge", "hellaswag", "mmlu"]
    """The harness's task names, or paths of task files."""
    limit: PositiveInt | None = 100
    """The most items of each task or subtask."""
    shots: NonNegativeInt | None = None
    """The number of few-shot examples, in place of each task's own."""
    batch_size: PositiveInt = 8
    """The number of items in a pass."""

    @field_validator("tasks")
    @classmethod
    def _each_has_its_own_column(cls, tasks: list[str]) -> list[str]:
        columns = [*_OVERALL, *map(_column, tasks)]
        for column in columns:
            if columns.count(column) > 1:
                raise ValueError(f"two metrics would share the column {column}")
        return tasks

    def columns(self) -> Metrics:
        return _OVERALL | dict.fromkeys(map(_column, self.tasks), "higher")

    def further_inputs(self) -> list[Path]:
        if not find_spec("lm_eval"):
            raise InputError("the harness is not installed: install Lacuna Sweep as '.[lm-eval]'")
        return [path for task in filter(_is_file, self.tasks) for path in _task_inputs(Path(task))]

    def check(self, testbed: Testbed, field: str) -> None:
        for task in self.tasks:
            for leaf in _load(task, self.shots)["tasks"].values():
                _metric(leaf)

    def score(self, exam: Exam) -> Score:
        if not exam.final:
            return Score({})
        now, before = (self._results(model) for model in (exam.subject, exam.untouched))
        mean, baseline = (fmean(accuracy for accuracy, _ in results) for results in (now, before))
        values = {"lm_eval": mean, "lm_eval_utility": ratio(mean, baseline)}
        values["n_lm_eval"] = sum(items for _, items in now)
        values |= {_column(task): result[0] for task, result in zip(self.tasks, now, strict=True)}
        return Score(values, reasons={"lm_eval_utility": "the untouched model scores 0"})

    def _results(self, subject: ScoredModel) -> list[tuple[float, int]]:
        key = ["lm_eval", self.model_dump()]

        def run(tasks: Sequence[str]) -> list[tuple[float, int]]:
            return [self._run(task, subject) for task in tasks]

        return subject.cached(key, lambda: ranks.map_sharded(self.tasks, run))

    def _run(self, task: str, subject: ScoredModel) -> tuple[float, int]:
        """Return the accuracy over all of a task's items, and their number."""
        from lm_eval.evaluator import evaluate
        from lm_eval.models.huggingface import HFLM

        loaded = _load(task, self.shots)
        for leaf in loaded["tasks"].values():
            leaf.set_fewshot_seed(_FEWSHOT_SEED)
        tokenizer = copy.deepcopy(subject.encoder.tokenizer)  # the harness gives it a pad token
        with redirect_stderr(StringIO()):  # hide its progress bars
            model = HFLM(subject.model, tokenizer=tokenizer, batch_size=self.batch_size)
            output = evaluate(model, loaded, self.limit, bootstrap_iters=0, log_samples=False)
        accuracies, items = [], []
        for name, leaf in loaded["tasks"].items():
            results = output["results"][name].items()
            accuracies.append(next(v for k, v in results if k.startswith(f"{_metric(leaf)},")))
            items.append(int(output["n-samples"][name]["effective"]))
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

    return TaskManager(include_defaults=built_in)  # indexing them takes seconds


@cache
def _load(task: str, shots: int | None) -> dict[str, Any]:
    import_datasets()
    logging.getLogger("lm_eval").setLevel(logging.ERROR)
    manager = _manager(built_in=not _is_file(task))
    if not _is_file(task) and task not in manager.all_tasks:
        cause = unknown("task", task, manager.all_tasks, listed=False)
        raise InputError(f"tasks: {cause} (`lm-eval ls tasks` lists the harness's own)")
    with _loading(task):
        loaded = manager.load([_read_task(Path(task)) if _is_file(task) else task])
    for leaf in loaded["tasks"].values():
        if shots is not None and leaf.get_config("num_fewshot") != 0:  # as the harness does
            leaf.set_config(key="num_fewshot", value=shots)
    return loaded


@contextmanager
def _loading(task: object) -> Iterator[None]:
    try:
        with redirect_stderr(StringIO()):
            yield
    except Exception as error:  # a task's own code and its data set may fail in any way
        raise InputError(f"tasks: {task}: cannot be loaded: {describe(error)}") from None


def _task_inputs(file: Path) -> list[Path]:
    """Return the local data, the included task files and the code that a task file names."""
    from lm_eval.tasks._yaml_loader import load_yaml

    with _loading(file):
        config = _read_task(file)
        options = config.get("dataset_kwargs") or {}
        names = [config.get("dataset_path"), options.get("data_dir"), options.get("data_files")]
        local = [str(name) for name in _leaves(names) if name and Path(name).is_absolute()]
        found = [Path(m) for p in local for m in sorted(glob.glob(p, recursive=True)) or [p]]  # noqa: PTH207
        found += [Path(inspect.getfile(f)) for f in _leaves(config) if inspect.isfunction(f)]
        own = load_yaml(file, resolve_func=False, recursive=False)
    for included in _leaves(own.get("include", [])):
        found += [file.parent / included, *_task_inputs(file.parent / included)]
    return [path for path in found if path.exists()]


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _leaves(inner)
    else:
        yield value


def _read_task(file: Path) -> dict[str, Any]:
    """Read a task file. Its local paths become absolute, since workers run elsewhere."""
    from lm_eval.tasks._yaml_loader import load_yaml

    def resolve(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: resolve(inner) for key, inner in value.items()}
        if isinstance(value, list):
            return list(map(resolve, value))
        return value if "://" in value else str(user_path(value, file.parent))

    config = load_yaml(file)
    options = config.get("dataset_kwargs") or {}
    if "/" not in config.get("dataset_path", "/") and options.get("data_files"):
        options["data_files"] = resolve(options["data_files"])
    for keys, key in ((config, "dataset_path"), (options, "data_dir")):
        if "/" in keys.get(key, "") and user_path(keys[key], file.parent).is_dir():
            keys[key] = resolve(keys[key])
    return config
