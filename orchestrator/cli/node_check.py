"""Checks one machine for `lacuna doctor`. As a script, it prints the result as JSON."""

import json
import shutil
import sys
import tempfile
import uuid
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import psutil
import torch
from torch.nn.functional import cross_entropy

import lacuna
from lacuna.common.cache import cache_folder
from lacuna.common.errors import describe
from lacuna.common.files import hash_file, hash_json
from lacuna.common.parallel import ParallelConfig
from lacuna.common.versions import installed_versions
from lacuna.data.testbed import MODEL
from lacuna.distributed import ranks
from lacuna.distributed.launch import Emit, launch
from lacuna.modeling import copies
from lacuna.modeling.models import read_model
from lacuna.modeling.types import CausalLM
from lacuna.testbeds import open_testbed
from lacuna.training.loop import fit
from lacuna.training.loss import Term, draw_batches
from lacuna.training.recipe import Recipe
from orchestrator.planning.hardware import format_bytes, this_machine
from orchestrator.storage import folders
from orchestrator.storage.s3 import is_remote

# Adam would hide a gradient of the wrong size, and so would clipping.
_RECIPE = Recipe(lr=1e-3, steps=2, optimizer="sgd", clip=None)
_TOLERANCE = {torch.float32: 1e-3, torch.bfloat16: 0.1}


def check_node(markers: Sequence[str]) -> dict[str, Any]:
    machine, root = this_machine(), Path(lacuna.__file__).parent.parent
    # The first `*` follows the links to methods/, scorers/ and testbeds/ in a checkout.
    files = {*root.glob("lacuna/*/**/*.py"), *root.glob("orchestrator/**/*.py")}
    code = list(map(hash_file, sorted(files)))
    gpus = map(torch.cuda.get_device_properties, range(int(machine.gpus)))
    cache_folder().mkdir(parents=True, exist_ok=True)
    local = [str(cache_folder()), tempfile.gettempdir()]
    return {
        "versions": installed_versions() | {"source": hash_json(code)[:8]},
        "cpus": machine.cpus,
        "memory": psutil.virtual_memory().total,
        "gpus": [f"{gpu.name} ({format_bytes(gpu.total_memory)})" for gpu in gpus],
        "storage": [_storage(path) for path in local]
        + [_storage(*m.rsplit("/", 1)) for m in markers],
        "updates": _updates(1 if machine.gpus == 1 else 2),
    }


def _storage(location: str, marker: str | None = None) -> dict[str, Any]:
    try:
        if marker and not folders.exists(f"{location}/{marker}"):
            return {"what": location, "error": "is not the storage that the driver sees"}
        test_folder = f"{location}/doctor-{uuid.uuid4().hex[:8]}"
        with folders.writing(test_folder) as folder:
            folder.mkdir()
            (folder / "file").write_text("written")
        folders.drop(test_folder)
    except (OSError, ValueError, RuntimeError) as error:
        return {"what": location, "error": describe(error)}
    free = None if is_remote(location) else shutil.disk_usage(location).free
    return {"what": location, "free": free}


def _updates(most_ranks: int) -> list[dict[str, Any]]:
    results: list[dict[str, Any]] = []
    for count in range(most_ranks, 0, -1):
        try:
            launch(partial(_compare, count), count, results.append)
        except Exception as error:
            results.append({"what": f"ranks {count}", "error": describe(error)})
    return results


def _compare(count: int, emit: Emit) -> None:
    """Emit how far `fit` ends from plain PyTorch at each ZeRO stage, relative to the update."""
    testbed = open_testbed("tiny", Path())
    start = read_model(testbed.path / MODEL, "float32")
    # People whom the model has never seen give gradients that are far above rounding.
    loss = [Term(testbed.encoder.encode(testbed.rows("control")), 7)]
    plain = copies.duplicate(start)
    optimizer = torch.optim.SGD(plain.parameters(), _RECIPE.lr)
    for step in range(_RECIPE.steps):
        [batch] = draw_batches(loss, 0, step)
        optimizer.zero_grad()
        for row in batch:
            logits = plain(torch.tensor([row.prompt + row.answer])).logits[0, len(row.prompt) - 1 :]
            total = cross_entropy(logits[:-1], torch.tensor(row.answer), reduction="sum")
            (total / sum(len(example.answer) for example in batch)).backward()
        optimizer.step()
    for zero in range(4):
        model = copies.duplicate(start)
        fit(model, loss, _RECIPE, layout=ParallelConfig(ranks=count, zero=zero, micro_batch=2))
        difference = _distance(model, plain) / _distance(start, plain)
        finding: dict[str, Any] = {"what": f"ranks {count}, ZeRO-{zero}", "difference": difference}
        if not difference <= _TOLERANCE[ranks.compute_dtype()]:
            finding["error"] = f"the update is {difference:.1%} off plain PyTorch's"
        emit(finding)


@torch.no_grad()
def _distance(one: CausalLM, other: CausalLM) -> float:
    pairs = zip(one.parameters(), other.parameters(), strict=True)
    return torch.stack([(a - b).norm() for a, b in pairs]).norm().item()


if __name__ == "__main__":
    print(json.dumps(check_node(sys.argv[1:])))
