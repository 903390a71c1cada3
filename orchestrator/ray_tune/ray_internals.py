"""Every use of Ray's private API. tests/test_internals.py checks each one."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray.air._internal import usage
from ray.air.execution._internal.actor_manager import RayActorManager

HEAD_RESOURCE = "node:__internal_head__"
BOOTSTRAP_CONFIG = "ray_bootstrap_config.yaml"
"""The autoscaler's config in the home folder. Without it, Ray queries cloud metadata addresses."""


def loopback_only() -> AbstractContextManager[Any]:
    """Keep Ray on loopback, even if it was imported before the environment was set."""
    return patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False)


def without_usage_tags() -> AbstractContextManager[Any]:
    """Keep Tune from importing MLflow and W&B for usage statistics that are off."""
    return patch.object(usage, "tag_callbacks", lambda _: False)


def surviving_memory_kills() -> AbstractContextManager[Any]:
    """Make Tune fail only the trial whose worker Ray's memory monitor kills, and not the sweep."""
    usual = RayActorManager._actor_task_failed

    def failed(self: Any, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, ray.exceptions.OutOfMemoryError):
            exception = ray.exceptions.RayActorError(error_msg=repr(exception))
        usual(self, tracked_actor_task, exception)

    return patch.object(RayActorManager, "_actor_task_failed", failed)


def init_in(folder: Path, **options: Any) -> None:
    ray.init(_temp_dir=str(folder), **options)


def kill_actor(trial: Any) -> None:
    ray.kill(trial.temporary_state.ray_actor)


def error_text(trial: Any) -> str:
    """Return a failed trial's error. `get_error` has it only once Tune has synced its folder."""
    failed = trial.run_metadata.error_filename
    return Path(trial.error_file).read_text("utf-8") if failed else ""


def ran_out_of_memory(trial: Any) -> bool:
    """Return whether Ray's memory monitor killed a trial. Tune keeps that error only as text."""
    return ray.exceptions.OutOfMemoryError.__name__ in error_text(trial)


def drop_finished(trials: list[Any]) -> None:
    """Shorten Tune's own list of trials, which it goes through at every step."""
    trials[:] = [trial for trial in trials if not trial.is_finished()]
