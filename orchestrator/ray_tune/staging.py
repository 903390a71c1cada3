"""Making a trial's files reachable on the node where it has landed."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from lacuna.common.errors import WorkError
from lacuna.data.testbed import MANIFEST, Testbed
from lacuna.distributed import heartbeat
from orchestrator.config.spec import TrialSpec
from orchestrator.storage.s3 import Bucket, is_remote, within
from orchestrator.storage.testbed_cache import fetched

_CHUNK = 16 << 20
_found: dict[str, Path] = {}


def localised(spec: TrialSpec, driver: str) -> TrialSpec:
    """The spec with this node's paths. `driver` is the id of the driver's node."""
    if spec.testbed_hash not in _found:
        _found[spec.testbed_hash] = _testbed(spec, driver)
    changes: dict[str, Any] = {"testbed": _found[spec.testbed_hash]}
    if spec.shared and not spec.shared.exists():  # the run folder is on no disk of this node
        changes["shared"] = None
        if (place := spec.save_to or spec.load_from) and not is_remote(place):
            raise WorkError(f"{place}: the node {ray.util.get_node_ip_address()} cannot see it")
        if spec.checkpoints and not is_remote(spec.checkpoints[0]):
            changes["checkpoints"] = None
    return spec.model_copy(update=changes)


def _testbed(spec: TrialSpec, driver: str) -> Path:
    path = spec.testbed
    if (path / MANIFEST).exists() and Testbed(path).content_hash == spec.testbed_hash:
        return path
    copy = Bucket(spec.testbed_uri).fetch if spec.testbed_uri else partial(_copy, driver, path)
    return fetched(spec.testbed_hash, _at(driver, _names, path), copy)


def _at(node: str, work: Any, *arguments: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node, soft=False)
    task = ray.remote(work).options(num_cpus=0, scheduling_strategy=there)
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
            while stream.write(_at(driver, _read, source / name, stream.tell())) == _CHUNK:
                heartbeat.beat()
