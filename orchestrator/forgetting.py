"""`lacuna forget`: sweeps until a model passes, and writes that model with its evidence."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lacuna.auditing import protocol
from lacuna.auditing.checkpoint import flat_target
from lacuna.auditing.provenance import describe_inputs, describe_model
from lacuna.auditing.result import AuditResult
from lacuna.auditing.verdict import VERDICTS
from lacuna.common.errors import InputError, Note, Source, WorkError
from lacuna.common.files import atomic, hash_file, link, remove, user_path, write_text
from lacuna.common.parallel import ParallelConfig
from lacuna.data.testbed import MODEL
from lacuna.distributed.launch import check_ranks
from lacuna.testbeds.common.hub import REQUESTS
from lacuna.testbeds.targets.deletion.earlier import CONFIG_KEY
from lacuna.testbeds.targets.importing import open_target
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import Plan, Planner
from orchestrator.results.records import TrialResult
from orchestrator.running import run_trials
from orchestrator.storage.run_folder import RunFolder

RUNS = "runs"
"""The folder of the output that holds a run folder for each stage."""
_RETRAIN = {"use": "retrain", "space": "default"}
_TUNED = ("simnpo", "npo", "undial")
_SWEEP = {
    "scorers": [protocol.REPLIES, protocol.DAMAGE, protocol.LINKAGE, protocol.REMAINING],
    "objectives": ["forgetting", "documents"],
    "require": dict.fromkeys(("documents", "utility"), protocol.LEAST_KEPT),
    "keep_weights": "passed",
    "report_every": 100,
    "checkpoint_minutes": 10,
    "track": [],
}


@dataclass(frozen=True)
class Forgetting:
    """One call of `lacuna forget`. It must be used within a temporary cache."""

    inputs: dict[str, Any]
    """The target's flags, with the model to forget from as `before`."""
    out: Path
    budget: int
    seed: int
    layout: ParallelConfig
    address: str | None
    show_secrets: bool
    source: Source

    def check_out(self) -> None:
        for key in ("before", "base", "corpus"):
            given = user_path(self.inputs.get(key, self.out / RUNS)).resolve()
            if self.out.resolve().is_relative_to(given) or given == (self.out / MODEL).resolve():
                cause = f"lies within {self._flag(key)}, which is never changed"
                raise InputError(f"{self.source.at('out')}: {self.out}: {cause}")

    def _flag(self, key: str) -> str:
        return self.source.at("model" if key in ("use", "before") else key)

    def stages(self, note: Note) -> list[Plan]:
        """Read and check everything, and plan retraining and then the tuning of other methods."""
        if not self.address:
            check_ranks(self.layout.ranks, self.source.at("ranks"))
        if not (self.budget or "base" in self.inputs):
            raise InputError(f"{self.source.at('budget')}: 0 needs {self.source.at('base')}")
        target = flat_target(self.inputs, self.source)
        open_target(target, Path(), note, self._flag)  # here its errors name the flags
        use = target.model_dump(exclude_unset=True) | self.layout.model_dump(exclude_defaults=True)
        keys = _SWEEP | {"testbeds": [use | {"auto": bool(self.address)}], "seeds": [self.seed]}
        keys["show_secrets"] = self.show_secrets

        def plan(name: str, stage: dict[str, Any]) -> Plan:
            planner = Planner(SweepFile.parse(keys | stage, self.source), self.source, Path())
            made = planner.plan("sweep" if self.address else "run", name, until_passed=True)
            made.warnings.clear()  # they have been shown
            return made

        stages = [("retrain", {"methods": [_RETRAIN]})] * ("base" in self.inputs)
        stages += [("unlearn", {"methods": list(_tuned(self.budget))})] * bool(self.budget)
        return [plan(*stage) for stage in stages]

    def folder_of(self, stage: Plan) -> Path:
        return self.out / RUNS / stage.manifest.name

    def run(self, stages: list[Plan], note: Note) -> AuditResult:
        """Write the first model that passes, or else only the evidence of the nearest."""
        testbed = stages[0].testbeds[0]
        inputs = describe_inputs(self.inputs, testbed)
        remove(self.out / MODEL, self.out / REQUESTS)  # of a call that was killed as it ended
        best, folder, stage = self._best_trial(stages, note)
        if best.last.passed:
            requests = testbed.items_of("requests")[0]["file"]
            self._write_model(Path(folder.weights(stage.manifest, best.entry.trial_id)), requests)
            model = describe_model(str(self.out / MODEL))
        else:
            model = {"name": f"{best.entry.method}, not written", "commit": None, "sha256": {}}
        trial, seconds = best.entry, best.last.seconds
        method = {"name": trial.method, "params": json.loads(trial.params), "seconds": seconds}
        method |= {"steps": best.last.step, "trial_id": trial.trial_id}
        head = trial.field, trial.seed, trial.dtype
        result = AuditResult.of(best.last, testbed, head, {"model": model, **inputs}, method)
        result.write(self.out)
        for trial_id in folder.kept(stage.manifest):
            folder.drop_weights(stage.manifest, trial_id)
        return result

    def _best_trial(self, stages: list[Plan], note: Note) -> tuple[TrialResult, RunFolder, Plan]:
        ended = []
        for stage in stages:
            folder = RunFolder(self.folder_of(stage), note)
            scheduler, _ = run_trials(stage, folder, self.address)
            ended += [(result, folder, stage) for result in scheduler.results.values()]
            if any(result.last.passed for result, _, _ in ended):
                break
        best, folder, stage = max(ended, key=lambda each: _nearness(each[0]))
        if not best.last.verdict:
            raise WorkError(f"no trial got to its end. {best.entry.method}: {best.last.error}")
        return folder.record(stage.manifest, best.entry.trial_id), folder, stage

    def _write_model(self, weights: Path, requests: dict[str, Any]) -> None:
        """Write the model with a key in its config, by which a later call finds the requests."""
        write_text(self.out / REQUESTS, json.dumps(requests, indent=2) + "\n")
        config = json.loads((weights / "config.json").read_bytes())
        config[CONFIG_KEY] = hash_file(self.out / REQUESTS)
        with atomic(self.out / MODEL) as draft:
            for file in weights.iterdir():
                link(file, draft / file.name, or_copy=True)
            write_text(draft / "config.json", json.dumps(config, indent=2) + "\n")


def _tuned(budget: int) -> Iterator[dict[str, Any]]:
    """Yield `budget` settings. The methods take turns, at ever more distant learning rates."""
    for number in range(budget):
        turn, method = divmod(number, len(_TUNED))
        yield {
            "use": _TUNED[method],
            "params": {"lr": 1e-4 * 2 ** ((turn + 1) // 2 * (-1) ** turn)},
        }


def _nearness(result: TrialResult) -> tuple[bool, bool, bool, int, float, float]:
    """Rank a usable model above a wrecked one, whatever their verdicts."""
    last = result.last
    kept = min((last.metrics[name] for name in protocol.KEPT if name in last.metrics), default=0)
    rank = VERDICTS.index(last.verdict) if last.verdict else -1
    forgetting = last.metrics.get("forgetting", 0)
    return last.passed, rank >= 0, kept >= protocol.LEAST_KEPT, rank, forgetting, kept
