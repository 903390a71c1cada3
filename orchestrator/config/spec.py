"""What defines a trial, and what one attempt at it is told to do."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from lacuna.api.loss_method import LossMethod
from lacuna.auditing import protocol
from lacuna.common.files import hash_json
from lacuna.common.parallel import Dtype, ParallelConfig
from lacuna.common.settings import Settings
from lacuna.methods.retrain import Retrain
from lacuna.plugins.plugin import BUILT_IN, Plugin
from lacuna.training import loop
from orchestrator.config.pruner import Pruner
from orchestrator.results.records import spec_key


def present_key(stored: dict[str, Any]) -> str:
    """Return the key that a stored spec's trial has now, with its unused parameters reset."""
    spec = dict(stored)
    for kind in ("method", "localizer"):
        plugin = spec[kind]
        # The code of a built-in class is a list of "NAME VERSION", and a user's has a hash.
        if plugin and plugin["name"] in BUILT_IN[kind] and all(" " in c for c in plugin["code"]):
            built_in = Plugin(kind=kind, name=plugin["name"], params=plugin["params"])
            spec[kind] = plugin | {"params": built_in.without_unused().params}
    return spec_key(spec)


class Scoring(Settings):
    """How trials are measured. None of it changes the weights that a trial ends with."""

    scorers: list[Plugin]
    report_every: int
    attack_every: int | None = None
    show_secrets: bool = False

    @cached_property
    def signatures(self) -> dict[str, str]:
        """Maps each scorer to a hash of all that defines its metrics."""
        return {s.name: s.without_unused().signature() for s in self.scorers}

    @property
    def intervals(self) -> tuple[int, int | None]:
        return self.report_every, self.attack_every

    @cached_property
    def signature(self) -> str:
        return hash_json([self.signatures, self.intervals, protocol.VERSION])[:8]


class AutoScale(Settings):
    """How `scale: auto` chooses in one trial."""

    bounds: dict[str, float]
    """The bounds on damage."""
    for_others: bool = False
    """Whether the scale is chosen for other people than the trial forgets."""
    tuned: float | None = None
    """The scale that was chosen on other people."""


class TrialSpec(Settings):
    """All that decides a trial's weights, and therefore its id."""

    testbed_hash: str
    field: str
    method: Plugin
    localizer: Plugin | None
    seed: int
    validation: bool = False
    requests: int = 1
    dtype: Dtype
    """The dtype that weights are rounded to before they are scored or saved."""
    auto: AutoScale | None = None
    tuning: bool = False
    """Whether the trial is a search's cheap try, apart from the run that confirms it."""
    stop_after: int | None = None
    repeat: int = 0
    """How many entries with other names have asked for the same trial before this one."""

    def repeats(self) -> Iterator["TrialSpec"]:
        """Yield this spec, and then equal ones under other keys, since each name needs its row."""
        yield self
        fields = {key: getattr(self, key) for key in TrialSpec.model_fields}
        yield from (TrialSpec(**fields | {"repeat": number}) for number in itertools.count(1))

    @cached_property
    def identity(self) -> dict[str, Any]:
        """The whole spec as JSON. A stored trial is reused if its own is equal."""
        unused = {
            key for key in ("auto", "tuning", "stop_after", "repeat") if not getattr(self, key)
        }
        identity = self.model_dump(exclude={"method", "localizer", *unused})
        identity |= {"method": self.method.identity(), "training": loop.VERSION}
        return identity | {"localizer": self.localizer and self.localizer.identity()}

    @cached_property
    def key(self) -> str:
        """A hash of the spec, which is the trial's id unless a run folder already has another."""
        return spec_key(self.identity)

    @property
    def code(self) -> str:
        """A hash of the code and the input files, which is empty for built-ins at version 1."""
        plugins = [plugin for plugin in (self.method, self.localizer) if plugin]
        parts = [[plugin.identity()["code"], plugin.inputs] for plugin in plugins]
        first = loop.VERSION == 1 and not any(map(any, parts))
        return "" if first else hash_json([loop.VERSION, *parts])[:16]

    @property
    def is_one_plain_fit(self) -> bool:
        """Whether the trial's state is all in its weights and optimiser, so that it can resume."""
        cls = self.method.cls
        plain = cls.unlearn is LossMethod.unlearn and not cls.edits_gradients()
        return plain and self.requests == 1

    @property
    def oracle(self) -> bool:
        return any(plugin.cls.oracle for plugin in (self.method, self.localizer) if plugin)

    @property
    def all_data(self) -> bool:
        """Whether the method is given the base model and all of the kept data."""
        return self.method.cls.retrains

    @property
    def retrained(self) -> bool:
        """Whether the weights are known to come from the base model, without the forget people.

        A plugin that is given the same data may do anything with it, so its word does not count.
        A scaled model holds a share of the untouched model's weights.
        """
        return self.method.source is None and self.method.cls is Retrain and self.method.scale == 1

    @property
    def params(self) -> dict[str, Any]:
        """Every hyperparameter under its key for `lacuna run --set`, and the sweep's own keys."""
        of_localizer = self.localizer.params if self.localizer else {}
        params = {**self.method.params, **{f"localizer.{k}": v for k, v in of_localizer.items()}}
        params |= {"stop_after": self.stop_after} if self.stop_after else {}
        return params | ({"requests": self.requests} if self.requests > 1 else {})


@dataclass(frozen=True)
class Placement:
    """A trial's parallelism, with the GPUs and threads of each of its ranks."""

    layout: ParallelConfig
    gpus: float = 0
    threads: int | None = None
    one_node: bool = False
    shares_cores: bool = False
    """Whether a rank's threads depend on the node that it gets, which is known only there."""

    def on_node(self, cpus: float, gpus: float) -> Self:
        """Give a rank the same share of a node's cores as it has of the node's GPUs."""
        return replace(self, threads=max(1, int(cpus * self.gpus / gpus)))

    def __str__(self) -> str:
        layout = self.layout
        parts = [
            "1 rank" if layout.ranks == 1 else f"{layout.ranks} ranks",
            f"{self.gpus:g} GPU each" if self.gpus else "CPU",
            f"ZeRO-{layout.stage(on_gpu=bool(self.gpus))}",
            "offload" if layout.offload else "",
            "activation checkpointing" if layout.activation_checkpointing else "",
            f"micro_batch {layout.micro_batch}" if layout.micro_batch else "",
        ]
        return ", ".join(filter(None, parts))


class TrialAttempt(Settings):
    """One try at a trial: where it runs, how it is scored, and where its files are."""

    trial_id: str
    spec: TrialSpec
    placement: Placement
    scoring: Scoring
    pruner: Pruner | None = None
    testbed: Path
    testbed_uri: str | None = None
    """Where a node that lacks the testbed fetches it, if not from the driver."""
    checkpoints: tuple[str, float] | None = None
    """The folder for checkpoints, and the seconds between them."""
    save_to: str | Path | None = None
    save_only_passed: bool = False
    load_from: str | None = None
    """Weights that an earlier run kept, to be scored in place of training."""
    shared: Path | None = None
    """A folder through which trials share the untouched model's scores, and their branches."""
    branches: dict[str, int | None] = {}
    """The branches that this trial stores, each with its step, or None for the training's end."""
    branch: str | None = None
    """The branch from which this trial goes on in place of training."""
    chosen_scale: float | None = None
    """The scale that `scale: auto` gave the weights of `load_from`."""
