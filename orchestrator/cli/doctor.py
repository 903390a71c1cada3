"""`lacuna doctor`, which checks that this machine or each cluster node gives right results."""

import json
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from lacuna.common.errors import InputError, WorkError, about
from orchestrator.planning.hardware import format_bytes
from orchestrator.progress.console import print_note, printable
from orchestrator.storage import folders
from orchestrator.storage.s3 import is_remote

Diagnosis = dict[str, Any]


def diagnose(address: str | None, storage: Sequence[str]) -> Diagnosis:
    from orchestrator.ray_tune.startup import ray_cluster

    problems = []
    with ExitStack() as stack:
        markers = [stack.enter_context(_marker(place)) for place in storage]
        with ray_cluster(address) as cluster:
            if not cluster.start_gpu_worker(print_note):
                problems.append("no GPU worker came up; `ray monitor` shows the autoscaler's log")
            collective = cluster.check_collective()
            if address:
                nodes = cluster.on_each_node(partial(_in_new_process, markers), most_gpus=2)
        if not address:
            from orchestrator.cli.node_check import check_node

            nodes = {"this machine": check_node(markers)}
    problems += _problems(nodes)
    if error := collective.get("error"):
        problems.append(f"{collective['what']}: {error}")
    return {"ok": not problems, "problems": problems, "nodes": nodes, "collective": collective}


@contextmanager
def _marker(storage: str) -> Iterator[str]:
    """Leave a folder in shared storage, which every node should then be able to see."""
    marker = f"{folders.absolute(storage)}/doctor-{uuid.uuid4().hex[:8]}"
    with about("--storage"):
        if not is_remote(storage) and not folders.exists(storage):
            raise InputError(f"{storage}: no such folder")
        with folders.writing(marker) as folder:
            folder.mkdir()
    try:
        yield marker
    finally:
        with suppress(OSError, WorkError):
            folders.drop(marker)


def _in_new_process(markers: Sequence[str]) -> Diagnosis:
    """Check a node in a subprocess, since a Ray worker cannot spawn ranks of its own."""
    command = [sys.executable, "-P", "-m", "orchestrator.cli.node_check", *markers]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        return {"error": (done.stderr.strip().splitlines() or ["it was killed"])[-1]}
    return json.loads(done.stdout.splitlines()[-1])


def _problems(nodes: dict[str, Diagnosis]) -> Iterator[str]:
    versions = [result["versions"] for result in nodes.values() if "versions" in result]
    for name in next(iter(versions), {}):
        # A CPU head and GPU workers have different builds of one version.
        if len(distinct := {node[name].partition("+")[0] for node in versions}) > 1:
            yield f"the nodes differ in {name}: {', '.join(sorted(distinct))}"
    for node, result in nodes.items():
        for check in [result, *result.get("storage", ()), *result.get("updates", ())]:
            if check.get("error"):
                yield ": ".join(filter(None, [node, check.get("what"), check["error"]]))


def print_diagnosis(diagnosis: Diagnosis) -> None:
    lines = []
    for node, result in diagnosis["nodes"].items():
        lines.append(node)
        if "versions" not in result:
            continue
        lines.append("  " + ", ".join(f"{k} {v}" for k, v in result["versions"].items()))
        gpus = ", ".join(result["gpus"]) or "no GPU"
        memory = format_bytes(result["memory"])
        lines.append(f"  {result['cpus']} cores, {memory} of memory, {gpus}")
        for check in result["storage"]:
            free = f", {format_bytes(check['free'])} free" if check.get("free") else ""
            lines.append(f"  {check['what']}: {check.get('error') or 'writable'}{free}")
        for check in result["updates"]:
            outcome = (
                check.get("error") or f"within {check['difference']:.1e} of plain PyTorch's update"
            )
            lines.append(f"  {check['what']}: {outcome}")
    if check := diagnosis["collective"]:
        outcome = check.get("error") or f"the right sum over {check['ranks'][0]['backend']}"
        lines.append(f"{check['what']}: {outcome}")
    lines += [f"problem: {check}" for check in diagnosis["problems"]] or ["All is well."]
    print(printable("\n".join(lines)))
