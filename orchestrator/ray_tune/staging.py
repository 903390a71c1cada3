"""Fits an attempt to the node where it runs, and makes its files reachable there."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lacuna.common import heartbeat
from lacuna.common.errors import WorkError
from lacuna.data.testbed import MANIFEST, MODEL, Testbed
from orchestrator.config.spec import Placement, TrialAttempt
from orchestrator.storage.s3 import Bucket, is_remote, within
from orchestrator.storage.testbed_cache import fetched

_CHUNK = 16 << 20


def staged(attempt: TrialAttempt, driver: str, real: Collection[str]) -> TrialAttempt:
    """Return the attempt with paths that exist on this node, and with its threads there.

    `driver` is the driver's node id. `real` has the hashes of the testbeds about real people,
    whose copies last only as long as this Ray job.
    """
    job = ray.get_runtime_context().get_job_id() if attempt.spec.testbed_hash in real else None
    paths: dict[str, Any] = {"testbed": _testbed(attempt, driver, job)}
    if attempt.shared and not attempt.shared.exists():  # this node does not see the run folder
        paths["shared"] = None
        if (weights := attempt.save_to or attempt.load_from) and not is_remote(weights):
            raise WorkError(f"{weights}: the node {ray.util.get_node_ip_address()} cannot see it")
        if attempt.checkpoints and not is_remote(attempt.checkpoints[0]):
            paths["checkpoints"] = None
    return TrialAttempt(**dict(attempt) | paths | {"placement": _here(attempt.placement)})


def _here(placement: Placement) -> Placement:
    if not placement.shares_cores:
        return placement
    own = ray.get_runtime_context().get_node_id()
    [resources] = (node["Resources"] for node in ray.nodes() if node["NodeID"] == own)
    return placement.on_node(resources["CPU"], resources["GPU"])


def _testbed(attempt: TrialAttempt, driver: str, job: str | None) -> Path:
    path, uri, content_hash = attempt.testbed, attempt.testbed_uri, attempt.spec.testbed_hash
    here = Testbed(path) if (path / MANIFEST).exists() else None
    if here and here.content_hash == content_hash and here.has(MODEL):  # its weights may be links
        return path
    copy = Bucket(uri).fetch if uri else partial(_copy, driver, path)
    return fetched(content_hash, _run_on(driver, _names, path), copy, job)


def _run_on(node: str, work: Any, *arguments: Any) -> Any:
    on_node = NodeAffinitySchedulingStrategy(node, soft=False)
    task = ray.remote(work).options(num_cpus=0, scheduling_strategy=on_node)
    return ray.get(task.remote(*arguments))


def _names(testbed: Path) -> list[str]:
    names = (MANIFEST, *Testbed(testbed).manifest.files)
    return [name for name in names if (testbed / name).is_file()]


def _read(file: Path, offset: int) -> bytes:
    with file.open("rb") as stream:
        stream.seek(offset)
        return stream.read(_CHUNK)


def _copy(driver: str, source: Path, names: Sequence[str], folder: Path) -> None:
    for name in names:
        file = within(folder, name)
        file.parent.mkdir(parents=True, exist_ok=True)
        with file.open("wb") as stream:
            while stream.write(_run_on(driver, _read, source / name, stream.tell())) == _CHUNK:
                heartbeat.beat()
