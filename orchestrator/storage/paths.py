"""Keeps absolute paths out of a run folder, so that it can be moved with its data, or published."""

import json
import os
import re
import sys
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import Any

from lacuna.common.yaml_files import as_yaml, parse_yaml
from orchestrator.results.records import Origin, RunManifest, TrialInfo

Places = Mapping[str, str]
"""Maps each path to the one that takes its place."""


def relative_to(root: Path, paths: Iterable[str]) -> Places:
    """Map absolute paths to relative ones, which cannot be taken for a built-in name."""
    relative = {path: os.path.relpath(path, root) for path in paths}
    return {path: own if "/" in own else f"./{own}" for path, own in relative.items()}


def absolute_from(root: Path, paths: Iterable[str]) -> Places:
    return {path: os.path.normpath(root / path) for path in paths}


def moved(manifest: RunManifest, places: Places) -> RunManifest:
    """Return a manifest with other paths in its trials, its scorers and its origins."""
    return manifest.model_copy(
        update={
            "trials": [moved_trial(trial, places) for trial in manifest.trials],
            "scorers": _replaced(manifest.scorers, places),
            "origins": {key: _moved_origin(o, places) for key, o in manifest.origins.items()},
            "paths": _replaced(manifest.paths, places),
        }
    )


def moved_trial(trial: TrialInfo, places: Places) -> TrialInfo:
    if not places or (new := _replaced(old := json.loads(trial.params), places)) == old:
        return trial
    return trial.model_copy(update={"params": json.dumps(new, sort_keys=True)})


def _moved_origin(origin: Origin, places: Places) -> Origin:
    file, _, name = origin.use.rpartition(":")
    if file in places:
        use = f"{places[file]}:{name}"
    elif origin.use.startswith("{"):  # these are the keys of a target
        use = as_yaml(_replaced(parse_yaml(origin.use, "the target"), places))
    else:
        use = places.get(origin.use, origin.use)
    return origin.model_copy(update={"use": use})


def _replaced(value: Any, places: Places) -> Any:
    if isinstance(value, dict):
        return {key: _replaced(item, places) for key, item in value.items()}
    if isinstance(value, list):
        return [_replaced(item, places) for item in value]
    return places.get(value, value) if isinstance(value, str) else value


def without_absolute_paths(text: str, root: Path) -> str:
    """Write the paths in a message from `root`, and those of libraries from their package."""
    pattern, starts = _starts_of_paths(root)
    return pattern.sub(lambda match: starts[match[0]], text)


@cache
def _starts_of_paths(root: Path) -> tuple[re.Pattern[str], dict[str, str]]:
    """Map each way in which an absolute path may start to the start that replaces it."""
    folders = {root, *root.parents, *Path("/").iterdir()} - {Path("/")}
    starts = {f"{folder}/": f"{os.path.relpath(folder, root)}/" for folder in folders}
    starts |= {f"{folder}/": "" for folder in sys.path if "/lib/" in folder}
    repository = Path(__file__).parents[2]
    starts |= {f"{repository}/{name}/": f"{name}/" for name in ("lacuna", "orchestrator")}
    longest_first = sorted(starts, key=len, reverse=True)
    return re.compile(rf"(?<![\w./~-])(?:{'|'.join(map(re.escape, longest_first))})"), starts
