"""`lacuna doctor`: whether this machine, or each node of a cluster, gives right results."""

import json
import subprocess
import sys
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from typing import Any

from lacuna.common.errors import InputError, WorkError, about
from orchestrator.planning.hardware import size
from orchestrator.progress.console import print_note, printable
from orchestrator.storage import folders
from orchestrator.storage.s3 import is_remote

Findings = dict[str, Any]


def examine(address: str | None, storage: Sequence[str]) -> Findings:
    problems = []
    with ExitStack() as stack:
        marks = [stack.enter_context(_Mark(place)) for place in storage]
        if address:
            from orchestrator.ray_tune.startup import ray_cluster

            cluster = stack.enter_context(ray_cluster(address))
            if not cluster.start_gpu_worker(print_note):
                problems.append("no GPU worker came up; `ray monitor` shows the autoscaler's log")
            nodes = cluster.on_each(partial(_in_new_process, marks), most_gpus=2)
        else:
            from orchestrator.cli.node_check import check_node

            nodes = {"this machine": check_node(marks)}
    problems += _problems(nodes)
    return {"ok": not problems, "problems": problems, "nodes": nodes}


class _Mark:
    """A folder that the driver leaves in some storage, for the nodes to find."""

    def __init__(self, place: str) -> None:
        self._storage = place
        self._mark = f"{folders.absolute(place)}/doctor-{uuid.uuid4().hex[:8]}"

    def __enter__(self) -> str:
        with about("--storage"):
            if not is_remote(self._storage) and not folders.exists(self._storage):
                raise InputError(f"{self._storage}: no such folder")
            with folders.writing(self._mark) as folder:
                folder.mkdir()
        return self._mark

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, WorkError):
            folders.drop(self._mark)


def _in_new_process(marks: Sequence[str]) -> Findings:
    """A Ray worker cannot spawn ranks of its own."""
    command = [sys.executable, "-P", "-m", "orchestrator.cli.node_check", *marks]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        return {"error": (done.stderr.strip().splitlines() or ["it was killed"])[-1]}
    return json.loads(done.stdout.splitlines()[-1])


def _problems(nodes: dict[str, Findings]) -> Iterator[str]:
    versions = [own["versions"] for own in nodes.values() if "versions" in own]
    for name in versions[0] if versions else ():
        # A CPU head and GPU workers have different builds of one version.
        if len(found := {each[name].partition("+")[0] for each in versions}) > 1:
            yield f"the nodes differ in {name}: {', '.join(sorted(found))}"
    for node, own in nodes.items():
        for each in [own, *own.get("storage", ()), *own.get("updates", ())]:
            if each.get("error"):
                yield ": ".join(filter(None, [node, each.get("what"), each["error"]]))


def print_findings(findings: Findings) -> None:
    lines = []
    for node, own in findings["nodes"].items():
        lines.append(node)
        if "versions" not in own:
            continue
        lines.append("  " + ", ".join(f"{k} {v}" for k, v in own["versions"].items()))
        cards = ", ".join(own["gpus"]) or "no GPU"
        lines.append(f"  {own['cpus']} cores, {size(own['memory'])} of memory, {cards}")
        for each in own["storage"]:
            free = f", {size(each['free'])} free" if each.get("free") else ""
            lines.append(f"  {each['what']}: {each.get('error') or 'writable'}{free}")
        for each in own["updates"]:
            found = (
                each.get("error") or f"within {each['difference']:.1e} of plain PyTorch's update"
            )
            lines.append(f"  {each['what']}: {found}")
    lines += [f"problem: {each}" for each in findings["problems"]] or ["All is well."]
    print(printable("\n".join(lines)))
