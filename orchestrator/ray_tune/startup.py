"""Joins a Ray cluster, or starts a private Ray that stays on loopback and contacts nothing."""

import logging
import os
import secrets
import signal
import site
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from lacuna.common.environment import environment
from lacuna.common.errors import InputError, WorkError
from orchestrator.planning.hardware import this_machine

if TYPE_CHECKING:
    from orchestrator.ray_tune.cluster import Cluster

_PRIVATE = {
    # Without cluster support Ray binds to loopback, and never looks for its outward address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray caches its token, so a process has only one. Without it, Ray writes one into ~/.ray.
    "RAY_AUTH_MODE": "token",
    "RAY_AUTH_TOKEN": secrets.token_hex(32),
    # At Ray's default niceness of 15, a trial gets only a sixth of a core that it has to share.
    "RAY_worker_niceness": os.environ.get("RAY_worker_niceness", "0"),  # noqa: SIM112
}
_ALWAYS = {
    "RAY_USAGE_STATS_ENABLED": "0",
    # Tune's state is never read again, since the run folder holds the results.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",
    # We show progress and handle Ctrl-C ourselves. Only Tune's older output can be silenced.
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "RAY_AIR_NEW_OUTPUT": "0",
}
_REAPER = str(Path(__file__).with_name("reaper.py"))
_LONGEST_TEMP_DIR = 20  # Ray's socket paths add about 80 bytes, and the limit is 103 to 107


@contextmanager
def ray_cluster(address: str | None) -> Iterator["Cluster"]:
    private = address in (None, "local")
    # This many trials wait for a worker at once, which is the demand that an autoscaler sees.
    default = str(int(this_machine().cpus)) if private else "64"
    waiting = os.environ.get("TUNE_MAX_PENDING_TRIALS_PG") or default
    variables = _ALWAYS | (_PRIVATE if private else {}) | {"TUNE_MAX_PENDING_TRIALS_PG": waiting}
    parent = None if len(tempfile.gettempdir()) <= _LONGEST_TEMP_DIR else "/tmp"
    with environment(variables), ExitStack() as stack:
        import ray  # imported only now, since Ray reads the environment on import

        from orchestrator.ray_tune.cluster import Cluster
        from orchestrator.ray_tune.ray_internals import loopback_only

        if private:
            stack.enter_context(loopback_only())
        if ray.is_initialized():
            raise WorkError("Ray is already running in this process; call ray.shutdown() first")
        scratch = Path(tempfile.mkdtemp("", "lac", parent))
        before, on_term = set(psutil.Process().children()), signal.getsignal(signal.SIGTERM)
        try:
            _start(scratch) if private else _join(str(address), scratch)
        finally:
            started = [str(child.pid) for child in set(psutil.Process().children()) - before]
            reaper = [sys.executable, "-P", _REAPER, str(scratch), *started]
            process = subprocess.Popen(reaper, stdin=subprocess.PIPE, start_new_session=True)
            stack.enter_context(process)
            stack.callback(ray.shutdown)
        if signal.getsignal(signal.SIGTERM) is not on_term:
            signal.signal(signal.SIGTERM, on_term)  # Ray has put a handler of its own there
        logging.getLogger(__name__).info("Ray is up, with %s", ray.cluster_resources())
        yield Cluster(scratch, private=private)


def _join(address: str, scratch: Path) -> None:
    import ray

    host, _, port = address.rpartition(":")
    if address != "auto" and ("://" in address or not host or not port.isdigit()):
        raise InputError(
            f"--address: expected auto or HOST:PORT, got {address!r}; "
            "from outside the cluster, send the command with `ray job submit`"
        )
    try:
        if address != "auto":  # Ray would keep trying for minutes
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        with chdir(scratch):  # Ray puts the working directory on the workers' import path
            ray.init(address=address, logging_level=logging.CRITICAL, log_to_driver=False)
    except (OSError, OverflowError, ray.exceptions.RayError) as error:
        raise InputError(f"--address: cannot join a Ray cluster at {address}: {error}") from None


def _start(scratch: Path) -> None:
    from orchestrator.ray_tune.ray_internals import BOOTSTRAP_CONFIG, init_in

    # Ray asks cloud metadata addresses where it runs, even with usage statistics off, unless it
    # finds this file in HOME. It also puts the working directory on the workers' import path.
    home = scratch / "home"
    home.mkdir()
    (home / BOOTSTRAP_CONFIG).write_text("{}")
    real_home = str(Path.home())
    # Ray heeds a container's limit, but not the cores that SLURM or `taskset` allows a process.
    machine = this_machine()
    allowed = int(machine.cpus)
    # Python finds `pip install --user` packages through HOME, and Ray's processes need them.
    with environment({"HOME": str(home), "PYTHONUSERBASE": site.getuserbase()}), chdir(home):
        init_in(
            scratch,
            address="local",
            num_cpus=allowed if allowed < (os.cpu_count() or 1) else None,
            num_gpus=int(machine.gpus),  # Ray also counts a Mac's, which no rank can use
            include_dashboard=False,
            object_store_memory=100 << 20,  # only reports pass through it
            logging_level=logging.CRITICAL,
            log_to_driver=False,
            runtime_env={"env_vars": {"HOME": real_home}},
        )
