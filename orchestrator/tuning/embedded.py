"""A private Ray on this machine, which stays on loopback and contacts nothing."""

import logging
import os
import secrets
import site
import tempfile
from collections.abc import Callable, Iterator
from contextlib import chdir, contextmanager
from functools import partial
from pathlib import Path

from lacuna.errors import InputError, WorkError

_ENVIRONMENT = {
    # Without cluster support Ray binds to loopback, and never looks for its outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    # One token for the life of the process, since Ray caches it. Else Ray writes one into ~/.ray.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # Tune's state is disposable: the run folder is the truth.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    # We show progress and handle Ctrl-C ourselves. Only Tune's older output can be silenced.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}
_LONGEST_TEMP_DIR = 20  # Ray's socket paths add about 80 bytes, and the limit is 103 to 107


@contextmanager
def _environment(values: dict[str, str]) -> Iterator[None]:
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value


@contextmanager
def embedded_tune(most_ranks: int, source: str) -> Iterator[Callable[..., None]]:
    """Start Ray, and yield the function that runs trials on it."""
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR else "/tmp"
    with (
        _environment(_ENVIRONMENT),
        tempfile.TemporaryDirectory("", "lac", parent, ignore_cleanup_errors=True) as scratch,
    ):
        import ray  # only now: it reads the environment on import

        from orchestrator.tuning.scheduling import run_trials

        if ray.is_initialized():
            raise WorkError("Ray is already running in this process; call ray.shutdown() first")
        try:
            _start(Path(scratch))
            resources = ray.cluster_resources()
            for kind in ("CPU", "GPU"):
                if most_ranks > resources.get(kind, most_ranks):
                    raise InputError(
                        f"{source}: testbeds: ranks: {most_ranks} ranks need a {kind} each, "
                        f"but this machine has {resources[kind]:g}"
                    )
            yield partial(run_trials, scratch=Path(scratch), gpus="GPU" in resources)
        finally:
            ray.shutdown()


def _start(scratch: Path) -> None:
    import ray
    from ray._private import ray_constants

    ray_constants.ENABLE_RAY_CLUSTER = False  # in case the caller imported Ray before we did
    # Ray asks cloud metadata addresses where it runs, even with usage statistics off, unless it
    # finds this file in HOME. It also puts the working directory on the workers' import path.
    home = scratch / "home"
    home.mkdir()
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    real_home = str(Path.home())
    # Python finds `pip install --user` packages through HOME, and Ray's processes need them.
    with _environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}), chdir(home):
        ray.init(
            address="local",
            include_dashboard=False,
            object_store_memory=100 << 20,  # only reports pass through it
            logging_level=logging.CRITICAL,
            log_to_driver=False,
            runtime_env={"env_vars": {"HOME": real_home}},
            _temp_dir=str(scratch),
        )
