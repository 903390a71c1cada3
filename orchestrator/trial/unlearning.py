"""One run of a trial's localizer and method. Every rank makes it."""

import copy
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import torch

from lacuna.api.loss_method import LossMethod
from lacuna.api.method import Job, Localization, Method, OracleJob
from lacuna.common.files import hash_json
from lacuna.data.testbed import Testbed
from lacuna.distributed import ranks
from lacuna.modeling import copies
from lacuna.modeling.encoding import Row
from lacuna.modeling.masks import Mask, check_mask, intersect
from lacuna.modeling.types import CausalLM
from lacuna.training.checkpoints import CheckpointStore
from lacuna.training.loop import Step, fit
from lacuna.training.loss import Loss
from lacuna.training.recipe import Recipe
from orchestrator.config.plugins import Plugin
from orchestrator.config.spec import TrialSpec
from orchestrator.trial.seeding import seeded

_MOST_KEPT, _LARGEST_KEPT = 16, 1 << 23
_located: WeakKeyDictionary[Any, dict[str, Localization]] = WeakKeyDictionary()
"""For each untouched model, the latest small masks, which a worker's next trials may want too."""


class Unlearning:
    """Makes `model`, a copy of `start`, forget `field`."""

    def __init__(self, spec: TrialSpec, testbed: Testbed, start: CausalLM, field: str) -> None:
        self._spec, self._testbed, self._start, self._field = spec, testbed, start, field
        self._observe: Callable[[Step], None] | None = None
        self._checkpoints: CheckpointStore | None = None
        # A GPU holds a model in the testbed's dtype, which would round a result in another one.
        same_dtype = spec.dtype == testbed.manifest.dtype
        self.model = copies.duplicate(start, None if same_dtype else torch.float32)
        self.located: Localization | None = None
        self.step = 0
        self.steps: int | None = None
        self.loss: float | None = None
        self.corpus: Sequence[Row] = ()
        self.conflict_rate: float | None = None

    def run(
        self,
        observe: Callable[[Step], None] | None = None,
        checkpoints: CheckpointStore | None = None,
    ) -> None:
        spec, cls = self._spec, self._spec.method.cls
        self._observe = observe
        # A method with an `unlearn` of its own may hold state that no checkpoint has.
        self._checkpoints = checkpoints if cls.unlearn is LossMethod.unlearn else None
        with seeded(spec.seed):
            self.locate()
            method, job = self.method_and_job()
            try:
                method.unlearn(job)
            finally:  # they point back at the trial, and a cycle would keep its model alive
                self._observe = self._checkpoints = None

    def method_and_job(self) -> tuple[Method, Job]:
        return self._spec.method.build(), self._job(self._spec.method)

    def _keep_corpus(self, rows: Sequence[Row], conflict_rate: float | None) -> None:
        self.corpus, self.conflict_rate = rows, conflict_rate

    def locate(self) -> None:
        spec = self._spec
        if not (localizer := spec.localizer):
            return
        kept = _located.setdefault(self._start, {})
        key = hash_json([localizer.identity(), self._field, spec.validation, spec.dtype, spec.seed])
        if key in kept:
            self.located = kept[key]
            return
        found = localizer.build().locate_with_scores(self._job(localizer))
        check_mask(found.mask, self.model)
        mask = {name: ranks.broadcast(m.cpu()) for name, m in sorted(found.mask.items())}
        self.located = Localization(mask, found.scores)
        # A plugin may draw from the global generators, which the method then goes on from.
        if not localizer.source and sum(m.numel() for m in mask.values()) <= _LARGEST_KEPT:
            kept[key] = self.located
            if len(kept) > _MOST_KEPT:
                del kept[next(iter(kept))]

    def _job(self, plugin: Plugin) -> Job:
        testbed, encoder = self._testbed, self._testbed.encoder
        forget, retain = testbed.given(self._field)
        blind: dict[str, Any] = {
            "model": self.model,
            "tokenizer": copy.deepcopy(encoder.tokenizer),
            "forget": forget,
            "retain": retain,
            "names": {row.person: testbed.people[row.person]["name"] for row in forget + retain},
            "encode": encoder.encode,
            "prompt": encoder.prompt,
            "fit": self._fit,
            "seed": self._spec.seed,
            "corpora": testbed.corpora(),
            "keep_corpus": self._keep_corpus,
            "text_start": encoder.text_start,
            "end_of_turn": encoder.end,
            "_load_reference": lambda: copies.duplicate(self._start).requires_grad_(False),
        }
        if plugin.cls.oracle:
            truth = dict(testbed.forget_mask())
            return OracleJob(**blind, true_mask=truth, _load_pre_injection=testbed.pre_injection)
        return Job(**blind)

    def _fit(
        self,
        model: CausalLM,
        loss: Loss,
        recipe: Recipe,
        where: Mask | None = None,
        after_step: Callable[[int], None] | None = None,
    ) -> None:
        def observe(step: Step) -> None:
            if after_step:
                after_step(step.number)
            if model is self.model:
                self.step += 1
                self.loss = step.loss
                if self._observe:
                    self._observe(step)

        if model is self.model:  # and not a method's own helper model
            self.steps = self.step + recipe.steps
            where = intersect(where, self.located.mask if self.located else None)
        spec = self._spec
        fit(
            model,
            loss,
            recipe,
            where,
            seed=spec.seed,
            layout=spec.layout,
            observe=observe,
            checkpoints=self._checkpoints if model is self.model else None,
        )
