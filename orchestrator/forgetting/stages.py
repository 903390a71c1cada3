"""Plans the sweeps of `lacuna forget`: retraining, tuning, and the confirmation of a tuned pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from lacuna.auditing import protocol
from lacuna.auditing.checkpoint import flat_target
from lacuna.auditing.few_people import are_too_few
from lacuna.common.errors import InputError, Note, Source
from lacuna.common.parallel import ParallelConfig
from lacuna.distributed.launch import check_ranks
from lacuna.evaluation.identifiers import FEW
from lacuna.testbeds.targets.importing import open_target
from lacuna.testbeds.targets.probe_set import FIELD
from orchestrator.config.sweep_file import SweepFile
from orchestrator.planning.planner import Plan, Planner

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
class Request:
    """One call of `lacuna forget`. Its plans last as long as the temporary cache does."""

    inputs: dict[str, Any]
    """The target's flags, with the model to forget from as `before`."""
    out: Path
    budget: int
    seed: int
    layout: ParallelConfig
    address: str | None
    show_secrets: bool
    source: Source

    def check(self) -> None:
        """Refuse what is wrong with the flags themselves."""
        for key in self.inputs.keys() & {"before", "base", "corpus"}:
            if self.out.resolve().is_relative_to(Path(self.inputs[key]).resolve()):
                cause = f"lies within {self._flag(key)}, which is never changed"
                raise InputError(f"{self.source.at('out')}: {self.out}: {cause}")
        if not (self.budget or "base" in self.inputs):
            raise InputError(f"{self.source.at('budget')}: 0 needs {self.source.at('base')}")
        if not self.address:
            check_ranks(self.layout.ranks, self.source.at("ranks"))

    def _flag(self, key: str) -> str:
        return self.source.at("model" if key in ("use", "before") else key)

    def folder_of(self, stage: Plan) -> Path:
        return self.out / "runs" / stage.manifest.name

    def stages(self, note: Note) -> list[Plan]:
        """Read and check the files, and plan retraining and then the tuning of other methods."""
        testbed = open_target(flat_target(self.inputs, self.source), Path(), note, self._flag)
        too_few = are_too_few(testbed.facts(FIELD))
        if too_few and "base" not in self.inputs:
            raise InputError(
                f"{self.source.at('forget')}: {self.inputs['forget']}: fewer than {FEW} people can "
                "be tested, and an audit of so few cannot tell erasing from hiding, so only "
                f"retraining can pass. Give --base, or delete {FEW} or more people together"
            )
        stages = []
        if "base" in self.inputs:
            retrain = self._plan("retrain", methods={"use": "retrain", "space": "default"})
            stages.append(replace(retrain, until_passed=True))
        if self.budget and not too_few:
            stages.append(self._plan("tune", methods=list(_tuned(self.budget))))
        return stages

    def confirmation(self, methods: Sequence[dict[str, Any]], people: Path) -> Plan:
        """Plan some methods again, on another list of people and with another seed."""
        other = replace(self, inputs=self.inputs | {"forget": str(people)})
        keys = {"methods": methods, "seeds": [(self.seed + 1) % 2**32], "keep_weights": "none"}
        return replace(other._plan("confirm", **keys), until_passed=True)

    def _plan(self, name: str, **keys: Any) -> Plan:
        use = flat_target(self.inputs, self.source).model_dump(exclude_unset=True)
        use |= self.layout.model_dump(exclude_defaults=True) | {"auto": bool(self.address)}
        own = {"testbeds": [use], "seeds": [self.seed], "show_secrets": self.show_secrets}
        planner = Planner(SweepFile.parse(_SWEEP | own | keys, self.source), self.source, Path())
        # The notes on the files have been shown as they were read.
        return replace(planner.plan("sweep", name), warnings=[], without_ray=not self.address)


def _tuned(budget: int) -> Iterator[dict[str, Any]]:
    """Yield `budget` settings. The methods take turns, at ever more distant learning rates."""
    for number in range(budget):
        turn, method = divmod(number, len(_TUNED))
        doublings = (turn + 1) // 2 * (-1) ** turn
        yield {"use": _TUNED[method], "params": {"lr": 1e-4 * 2**doublings}}
